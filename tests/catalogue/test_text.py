"""Text in any script keeps its distinctions, and models of earlier releases their features."""

import json
import unicodedata

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_extraction.text import TfidfVectorizer

from lmkl_dask import LocalizedGPClassifier, read
from lmkl_dask.catalogue import terms, text

# A range of letters, and what stands between words.
SCRIPTS = {
    "Latin": (0x61, 26, " "),
    "Cyrillic": (0x430, 32, " "),
    "Arabic": (0x627, 20, " "),
    "Hebrew": (0x5D0, 27, " "),
    "Devanagari": (0x92A, 35, " "),
    "Hangul": (0xAC00, 300, " "),
    "Thai": (0xE01, 57, ""),
    "Khmer": (0x1780, 50, ""),
    "Myanmar": (0x1000, 50, ""),
    "Hiragana": (0x3041, 80, ""),
    "Han": (0x4E00, 300, ""),
    "emoji": (0x1F600, 60, ""),
}
PAIRS = [
    *("cat/cut", "schon/schön", "Maße/Masse", "мой/мои", "má/mà", "ป่า/ป้า", "かき/かぎ", "कल/काल"),
    *("عَلم/عِلم", "买/卖", "ok 👍/ok 👎", "👍🏻/👍🏿", "🇩🇪/🇪🇩", "C/C++", "5$/5€", "x²/x2", "no/no?"),
]


def rows(cells, record):
    return text.features(np.array(cells, object), record).toarray()


def learned(cells):
    return json.loads(json.dumps(text.learn("note", np.array(cells, object))))


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_word_among_others_gives_the_class(script):
    first, count, space = SCRIPTS[script]
    rng = np.random.default_rng(first)
    words = ["".join(map(chr, first + rng.integers(count, size=4))) for _ in range(20)]
    labels = np.arange(90) % 3
    titles = [space.join(rng.permutation([words[k], *rng.choice(words[3:], 3)])) for k in labels]
    table = pd.DataFrame({"title": titles, "label": labels})
    model = LocalizedGPClassifier(recipe="paper", n_clusters=1, max_iter=1, random_state=0)
    assert model.fit(read(table[:45], text="title")).score(table[45:], labels[45:]) > 0.9


@pytest.mark.parametrize("pair", PAIRS)
def test_texts_that_differ_in_a_letter_mark_or_emoji_differ_whether_seen_or_not(pair):
    for record in (learned(pair.split("/")), learned(["other things"])):
        one, other = rows(pair.split("/"), record)
        assert np.linalg.norm(one - other) > 0.1


def test_case_spacing_and_the_encoding_of_an_accent_do_not_count():
    same = ["Café noir", "CAFÉ \n noir ", unicodedata.normalize("NFD", "café noir")]
    found = rows([*same, "", " "], learned(["café", "thé noir"]))
    assert_array_equal(found[:3], found[[0, 0, 0]])
    assert np.isnan(found).any(axis=1).tolist() == [False] * 3 + [True] * 2


def test_words_and_runs_are_scikit_learns_tf_idf_in_equal_halves():
    cells = ["red red mug", "tall boot", "red boot!"]
    record = learned(cells)
    words = TfidfVectorizer(token_pattern=r"\w+|!", sublinear_tf=True)
    runs = TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 4), sublinear_tf=True)
    expected = np.hstack([one.fit_transform(cells).toarray() for one in (words, runs)])
    found = pd.DataFrame(rows(cells, record), columns=text.feature_names(record))
    columns = [*words.get_feature_names_out(), *map("[{}]".format, runs.get_feature_names_out())]
    assert_allclose(found[columns], expected / np.sqrt(2), rtol=1e-5)


def test_terms_beyond_the_limit_still_tell_texts_apart(monkeypatch):
    monkeypatch.setattr(terms, "MOST_TERMS", 2)
    cells = ["a a a b b x", "a a a b b y"]
    assert np.linalg.norm(np.subtract(*rows(cells, learned(cells)))) > 0.1


def test_the_record_of_an_earlier_release_gives_words_without_accents():
    record = {"vocabulary": ["cafe", "红"], "idf": [1.0, 2.0]}
    found = rows(["Café 红杯 👍", "unheard"], record)
    assert_allclose(found[0], np.array([1, 2, 2]) / 3, rtol=1e-6)
    assert np.isnan(found[1]).any()
    assert text.feature_names(record) == ["cafe", "红", "(other words)"]
