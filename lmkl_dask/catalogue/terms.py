"""Text as TF-IDF of its words and of its runs of characters, which need no tokenizer."""

import unicodedata
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer, TfidfVectorizer
from sklearn.preprocessing import normalize

from lmkl_dask.arrays import Array, spans
from lmkl_dask.data.gaps import ABSENT, take_rows
from lmkl_dask.errors import InputError

MOST_TERMS = 30_000
_HASHED = 256
_LEARNED_ON = 100_000
_AT_ONCE = 1000


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text.lower())


_words = CountVectorizer(preprocessor=_folded, token_pattern=r"\w+|[^\w\s]").build_analyzer()
_runs = CountVectorizer(
    preprocessor=_folded, analyzer="char_wb", ngram_range=(1, 4)
).build_analyzer()


def _marked_runs(text: str) -> list[str]:
    """In brackets, so that no run has the name of a word."""
    return [f"[{run}]" for run in _runs(text)]


def learn(column: str, cells: Array) -> dict[str, Any]:
    """The most frequent `words`, then runs, and the inverse document frequency of each."""
    texts = [cell for cell in cells if cell.strip()]
    if not texts:
        raise InputError(f"The column {column!r} holds no words. Name it under ignore.")
    texts = texts[:: -(-len(texts) // _LEARNED_ON)]
    words, runs = (
        TfidfVectorizer(analyzer=split, max_features=MOST_TERMS).fit(texts)
        for split in (_words, _marked_runs)
    )
    return {
        "vocabulary": [*words.get_feature_names_out(), *runs.get_feature_names_out()],
        "idf": [*words.idf_.tolist(), *runs.idf_.tolist()],
        "words": len(words.idf_),
    }


def feature_names(record: Mapping[str, Any]) -> list[str]:
    terms, words = record["vocabulary"], record["words"]
    other_words = [f"(other words {at})" for at in range(_HASHED)]
    other_runs = [f"(other runs {at})" for at in range(_HASHED)]
    return [*terms[:words], *other_words, *terms[words:], *other_runs]


def tf_idf(cells: Array, record: Mapping[str, Any]) -> Any:
    """Rows of length 1, in which words and runs weigh the same. An empty text is a missing view."""
    codes, texts = pd.factorize(cells)
    terms, idf, words = record["vocabulary"], record["idf"], record["words"]
    halves = [
        _weighed(texts, _words, terms[:words], idf[:words]),
        _weighed(texts, _marked_runs, terms[words:], idf[words:]),
    ]
    rows = sparse.csr_array(normalize(sparse.hstack(halves, "csr")), dtype=np.float32)
    return take_rows(rows, np.where(np.diff(rows.indptr)[codes] > 0, codes, ABSENT))


def _weighed(
    texts: Array, split: Callable[[str], list[str]], vocabulary: list[str], idf: list[float]
) -> Any:
    """(1 + log count) x idf. Unknown terms are hashed, and weigh as the rarest known one does.

    So a new text lies as far from the training texts as they lie from each other.
    """
    known = set(vocabulary)
    counter = CountVectorizer(analyzer=list, vocabulary=vocabulary, dtype=np.float32)
    hasher = HashingVectorizer(
        analyzer=list, n_features=_HASHED, norm=None, alternate_sign=False, dtype=np.float32
    )
    parts = []
    for span in spans(len(texts), _AT_ONCE):
        terms = [split(text) for text in texts[span]]
        unknown = [[term for term in own if term not in known] for own in terms]
        parts.append(sparse.hstack([counter.transform(terms), hasher.transform(unknown)], "csr"))
    rows = sparse.vstack(parts, "csr")
    weights = np.array([*idf, *[max(idf)] * _HASHED], np.float32)
    rows.data = (1 + np.log(rows.data)) * weights[rows.indices]
    return normalize(rows)
