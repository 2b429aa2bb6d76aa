"""The features of text that the models and stores of releases up to 0.3.0 were made with."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import normalize

from lmkl_dask.arrays import Array
from lmkl_dask.data.gaps import ABSENT, take_rows
from lmkl_dask.images.extractors import pretrained

OTHER_WORDS = "(other words)"

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_INDIC = "\u0900-\u0963\u0966-\u0dff"
_WORD = rf"[{_UNSPACED}]|(?:[^\W_{_UNSPACED}]|[{_INDIC}])+"
_MOST_TOKENS = 512


def tf_idf(cells: Array, vocabulary: list[str], idf: list[float]) -> Any:
    """Of words alone. A last column has the length of the unknown ones."""
    split = CountVectorizer(token_pattern=_WORD, strip_accents="unicode").build_analyzer()
    words = [split(cell) for cell in cells]
    counts = CountVectorizer(analyzer=list, vocabulary=vocabulary).transform(words)
    rows = sparse.csr_array(counts, dtype=np.float64)
    rows.data = (1 + np.log(rows.data)) * np.array(idf)[rows.indices]
    known = set(vocabulary)
    others = np.sqrt([[len(set(own) - known)] for own in words]) * max(idf)
    unit = normalize(sparse.hstack([rows, sparse.csr_array(others)], "csr")).astype(np.float32)
    return take_rows(unit, np.where(np.diff(rows.indptr) > 0, np.arange(len(cells)), ABSENT))


class TokenMeans:
    """The mean over a text's tokens, or the text tower's own vector."""

    def __init__(self, name: str) -> None:
        self._tokenizer, self._model, _ = pretrained.load(name, "AutoTokenizer")

    def embed(self, texts: Sequence[str]) -> Array:
        return np.array([self._vector(text).cpu().numpy().ravel() for text in texts])

    def _vector(self, text: str) -> Any:
        most = min(self._tokenizer.model_max_length, _MOST_TOKENS)
        with pretrained.LOCK:  # a fast tokenizer cannot be shared between threads
            inputs = self._tokenizer(text, truncation=True, max_length=most, return_tensors="pt")
        paired = self._model.config.is_encoder_decoder
        with pretrained.inference():
            inputs = inputs.to(self._model.device)
            if hasattr(self._model, "get_text_features"):
                return self._model.get_text_features(**inputs).pooler_output
            encoder = self._model.get_encoder() if paired else self._model
            return encoder(**inputs).last_hidden_state.mean(dim=1)
