"""A column of text as TF-IDF, or as the embeddings of a pretrained model."""

from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.preprocessing import normalize

from lmkl_dask.arrays import Array, spans
from lmkl_dask.data.gaps import ABSENT, take_rows
from lmkl_dask.data.lazy import require_room
from lmkl_dask.errors import InputError
from lmkl_dask.execution.graph import Graph
from lmkl_dask.execution.session import Session, current_session
from lmkl_dask.images.extractors import pretrained

MOST_WORDS = 30_000
OTHER_WORDS = "(other words)"

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_INDIC = "\u0900-\u0963\u0966-\u0dff"
_WORD = rf"[{_UNSPACED}]|(?:[^\W_{_UNSPACED}]|[{_INDIC}])+"
"""Chinese and Japanese have no spaces, so each of their characters counts as a word. The vowel
signs of Indic scripts are no letters to Python, and would cut words apart."""
_TEXTS_PER_TASK, _MOST_TOKENS = 64, 512


def learn(column: str, cells: Array, model: str | None = None) -> dict[str, Any]:
    """What `features` needs, as plain JSON. `cells` are texts, which are empty for a gap."""
    return learn_model(current_session("auto"), model) if model else learn_words(column, cells)


def features(cells: Array, record: Mapping[str, Any]) -> Any:
    """A row for each text, sparse or dense, as the `record` from `learn` says."""
    if "vocabulary" in record:
        return tf_idf(cells, record["vocabulary"], record["idf"])
    return embeddings(current_session("auto"), cells, record["model"], record["pattern"])


def feature_names(record: Mapping[str, Any]) -> list[str] | None:
    return [*record["vocabulary"], OTHER_WORDS] if "vocabulary" in record else None


def summary(record: Mapping[str, Any]) -> str:
    if "vocabulary" in record:
        return f"TF-IDF of {len(record['vocabulary']):,} words"
    return f"the embedding of {record['model']}"


def _counter(**settings: Any) -> CountVectorizer:
    return CountVectorizer(token_pattern=_WORD, strip_accents="unicode", **settings)


def learn_words(column: str, cells: Array) -> dict[str, Any]:
    """The most frequent words, and the inverse document frequency of each."""
    counter = _counter(max_features=MOST_WORDS)
    try:
        counts = counter.fit_transform(cells[cells != ""])
    except ValueError:
        raise InputError(f"The column {column!r} holds no words. Name it under ignore.") from None
    words = counter.get_feature_names_out().tolist()
    return {"vocabulary": words, "idf": TfidfTransformer().fit(counts).idf_.tolist()}


def tf_idf(cells: Array, vocabulary: list[str], idf: list[float]) -> Any:
    """Rows of (1 + log count) x idf, of length 1. A text without a known word is a missing view.

    A last column has the length of the unknown words, each weighed as the rarest known one. So a
    new text lies as far from the training texts as they lie from each other.
    """
    split, known = _counter().build_analyzer(), set(vocabulary)
    words = [split(cell) for cell in cells]
    counts = CountVectorizer(analyzer=list, vocabulary=vocabulary).transform(words)
    rows = sparse.csr_array(counts, dtype=np.float64)
    rows.data = (1 + np.log(rows.data)) * np.array(idf)[rows.indices]
    others = np.sqrt([[len(set(own) - known)] for own in words]) * max(idf)
    unit = normalize(sparse.hstack([rows, sparse.csr_array(others)], "csr")).astype(np.float32)
    return take_rows(unit, np.where(np.diff(rows.indptr) > 0, np.arange(len(cells)), ABSENT))


def learn_model(session: Session, model: str) -> dict[str, Any]:
    """What is kept is the embedding of a test sentence, which shows if the weights change."""
    graph, model = Graph(), pretrained.absolute(model)
    (pattern,) = session.compute(graph, [graph.add(_pattern, model)])
    return {"model": model, "pattern": pattern.tolist()}


def embeddings(session: Session, cells: Array, model: str, pattern: list[float]) -> Array:
    """Each distinct text is embedded once, on the workers."""
    remedy = "Convert the table to a store in parts."
    require_room(8 * len(cells) * len(pattern), f"The embedding of {len(cells):,} texts", remedy)
    texts = sorted(set(cells) - {""}, key=lambda text: (len(text), text))
    graph, places = Graph(), {text: at for at, text in enumerate(texts)}
    tasks = [
        graph.add(_embed, model, np.array(pattern), tuple(texts[span]))
        for span in spans(len(texts), _TEXTS_PER_TASK)
    ]
    parts = session.compute(graph, tasks, stage="text") if tasks else []
    rows = np.concatenate([np.empty((0, len(pattern)), np.float32), *parts])
    return take_rows(rows, np.array([places.get(cell, ABSENT) for cell in cells]))


def _pattern(model: str) -> Array:
    return _encoder(model).pattern


def _embed(model: str, pattern: Array, texts: tuple[str, ...]) -> Array:
    pretrained.require_same_weights(model, _pattern(model), pattern)
    return np.array([_encoder(model).embed(text) for text in texts])


class _Encoder:
    def __init__(self, name: str) -> None:
        self._tokenizer, self._model, _ = pretrained.load(name, "AutoTokenizer")
        if self._model.main_input_name != "input_ids":
            raise InputError(f"The pretrained model {name} does not take text.")

    @cached_property
    def pattern(self) -> Array:
        return self.embed("The quick brown fox jumps over the lazy dog.")

    def embed(self, text: str) -> Array:
        """The mean over the tokens, or the text tower's own vector. No padding can affect it."""
        most = min(self._tokenizer.model_max_length, _MOST_TOKENS)
        with pretrained.LOCK:  # a fast tokenizer cannot be shared between threads
            inputs = self._tokenizer(text, truncation=True, max_length=most, return_tensors="pt")
        if hasattr(self._model, "get_text_features"):
            vector = pretrained.run(self._model.get_text_features, inputs).pooler_output
        else:
            paired = self._model.config.is_encoder_decoder
            encoder = self._model.get_encoder() if paired else self._model
            vector = pretrained.run(encoder, inputs).last_hidden_state.mean(dim=1)
        return vector.numpy().ravel().copy()


_cached_encoder = lru_cache(maxsize=2)(_Encoder)


def _encoder(name: str) -> _Encoder:
    with pretrained.LOCK:
        return _cached_encoder(name)
