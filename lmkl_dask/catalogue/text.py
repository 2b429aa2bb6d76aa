"""A column of text as TF-IDF, or as the embeddings that sentence-transformers gives."""

import threading
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lmkl_dask.arrays import Array, spans
from lmkl_dask.catalogue import older_text, terms
from lmkl_dask.data.gaps import take_rows
from lmkl_dask.data.lazy import require_room
from lmkl_dask.errors import InputError
from lmkl_dask.execution.graph import Graph
from lmkl_dask.execution.session import current_session
from lmkl_dask.images.extractors import pretrained

_TEXTS_PER_TASK = 128
_TEXTS_PER_BATCH = 8  # on one core, larger batches only add padding
_TEXTS_PER_GPU_BATCH = 32
_TEST_SENTENCE = "The quick brown fox jumps over the lazy dog."


def learn(column: str, cells: Array, model: str | None = None) -> dict[str, Any]:
    """What `features` needs, as plain JSON. `cells` are texts, which are empty for a gap."""
    if not model:
        return terms.learn(column, cells)
    graph = Graph()
    task = graph.add(_record, pretrained.absolute(model))
    return current_session("auto").compute(graph, [task])[0]


def features(cells: Array, record: Mapping[str, Any]) -> Any:
    """A row for each text, sparse or dense, as the `record` from `learn` says."""
    if "model" in record:
        return _embeddings(cells, record)
    if "words" in record:
        return terms.tf_idf(cells, record)
    return older_text.tf_idf(cells, record["vocabulary"], record["idf"])


def feature_names(record: Mapping[str, Any]) -> list[str] | None:
    if "words" in record:
        return terms.feature_names(record)
    return None if "model" in record else [*record["vocabulary"], older_text.OTHER_WORDS]


def summary(record: Mapping[str, Any]) -> str:
    if "model" in record:
        return f"the embedding of {record['model']}"
    return f"TF-IDF of {len(record['vocabulary']):,} terms"


def _embeddings(cells: Array, record: Mapping[str, Any]) -> Array:
    """Each distinct text is embedded once, on the workers, beside texts of its length."""
    width = len(record["pattern"])
    remedy = "Convert the table to a store in parts."
    require_room(8 * len(cells) * width, f"The embedding of {len(cells):,} texts", remedy)
    texts = sorted(set(cells) - {""}, key=lambda text: (len(text), text))
    graph = Graph()
    source = (record["model"], record.get("revision"), "revision" not in record)
    tasks = [
        graph.add(_embed, source, np.array(record["pattern"]), tuple(texts[span]))
        for span in spans(len(texts), _TEXTS_PER_TASK)
    ]
    parts = current_session("auto").compute(graph, tasks, stage="text") if tasks else []
    rows = np.concatenate([np.empty((0, width), np.float32), *parts])
    return take_rows(rows, pd.Index(texts, dtype=object).get_indexer(cells))


def _record(model: str) -> dict[str, Any]:
    """The model's revision, and its embedding of a test sentence, which shows other weights."""
    with pretrained.LOCK:
        revision = pretrained.revision_of(model)
        first = _Sentences(model, revision)
        _, pattern = _encoder(model, revision, False)
    # Weights that a file lacks are drawn anew each time that it is loaded.
    if not pretrained.are_alike(first.embed([_TEST_SENTENCE])[0], pattern):
        raise InputError(f"The pretrained model {model} lacks some of its weights.")
    return {"model": model, "revision": revision, "pattern": pattern.tolist()}


def _embed(source: tuple[str, str | None, bool], pattern: Array, texts: tuple[str, ...]) -> Array:
    with pretrained.LOCK:
        encoder, now = _encoder(*source)
    pretrained.require_same_weights(source[0], now, pattern)
    return encoder.embed(texts)


@lru_cache(maxsize=2)
def _encoder(model: str, revision: str | None, older: bool) -> tuple[Any, Array]:
    encoder = older_text.TokenMeans(model) if older else _Sentences(model, revision)
    return encoder, encoder.embed([_TEST_SENTENCE])[0]


class _Sentences:
    """The model's own pooling, length limit, prompt and normalisation apply."""

    def __init__(self, name: str, revision: str | None) -> None:
        library = pretrained.import_library("sentence_transformers")
        # For a layer without safetensors, the library would fall back on a pickle.
        for file in Path(name).glob("*/pytorch_model.bin") if Path(name).is_absolute() else ():
            if not file.with_name("model.safetensors").exists():
                raise InputError(f"{file} is a pickle, which is never loaded. Save the model anew.")
        with pretrained.loading(name):
            self._model = library.SentenceTransformer(
                name,
                device="cpu",
                revision=revision,
                trust_remote_code=False,
                model_kwargs={"use_safetensors": True, "dtype": "float32"},
            )
        if not self._model.supports("text"):
            raise InputError(f"The pretrained model {name} does not take text.")
        self._model = pretrained.placed(self._model)
        self._tokenizing = threading.Lock()
        self._preprocess = self._model.preprocess
        self._model.preprocess = self._preprocess_alone

    def _preprocess_alone(self, *arguments: Any, **options: Any) -> Any:
        """A fast tokenizer cannot be shared between threads."""
        with self._tokenizing:
            return self._preprocess(*arguments, **options)

    def embed(self, texts: Sequence[str]) -> Array:
        size = _TEXTS_PER_GPU_BATCH if pretrained.has_gpu() else _TEXTS_PER_BATCH
        with pretrained.inference():
            return self._model.encode(list(texts), batch_size=size, show_progress_bar=False)
