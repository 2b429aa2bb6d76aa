"""Tags as people write them."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from lmkl_dask.data.readers import read, read_like
from lmkl_dask.data.tags import are_tags
from lmkl_dask.errors import DataWarning, InputError

pytestmark = pytest.mark.filterwarnings("ignore::lmkl_dask.errors.DataWarning")

MARKS = np.array([[n & 1, n & 2, n & 4] for n in np.resize(np.arange(1, 8), 21)], bool)
FEATURES = pd.DataFrame(np.random.default_rng(0).normal(size=(21, 2)), columns=["a", "b"])
WORDS, NUMBERS = ["fog", "open sea", "sun"], [3, 17, 20]


def lists(tags, write):
    return [write([tags[at] for at in np.flatnonzero(row)]) for row in MARKS]


def joined(separator):
    return lambda tags: separator.join(map(str, tags))


@pytest.fixture(params=["frame", "csv", "tsv", "parquet"])
def given(request, tmp_path):
    def save(frame):
        path = tmp_path / f"table.{request.param}"
        if request.param == "parquet":
            frame.to_parquet(path, index=False)
        elif request.param != "frame":
            frame.to_csv(path, index=False, sep={"csv": ",", "tsv": "\t"}[request.param])
        return frame if request.param == "frame" else path

    return save


def like(trained, data):
    record = json.loads(json.dumps(trained.attrs["read_options"]))
    return read_like(data, record, {"features": 2})


@pytest.mark.parametrize(
    ("tags", "write"),
    [
        *((WORDS, write) for write in (joined(";"), joined(" | "), joined(", "), list, np.array)),
        *((NUMBERS, write) for write in (joined(" "), joined(","), list, np.array)),
    ],
)
def test_a_column_of_lists_gives_a_column_for_each_tag(tags, write, given):
    data = read(given(FEATURES.assign(labels=lists(tags, write))))
    assert data["target"].values.tolist() == list(map(str, tags))
    assert_array_equal(data["label"], MARKS, strict=True)
    assert_array_equal(data["features"], FEATURES)


def test_new_data_has_the_known_tags_first_and_an_empty_cell_has_no_label(given):
    trained = read(FEATURES.assign(tags=lists(WORDS, joined(";"))))
    new = like(trained, given(FEATURES[:4].assign(tags=["open sea", None, "cloud", "[]"])))
    assert new["target"].values.tolist() == [*WORDS, "cloud"]
    assert new["label"].to_pandas().fillna(-1).astype(int).values.tolist() == [
        [0, 1, 0, 0],
        [-1] * 4,
        [0, 0, 0, 1],
        [0] * 4,
    ]


@pytest.mark.parametrize("tick", ["x", "✓", "yes", 1, True])
def test_beside_ticks_a_blank_means_no(tick, given):
    ticks = {tag: [tick if one else None for one in MARKS[:, at]] for at, tag in enumerate(WORDS)}
    frame = FEATURES.assign(**ticks)
    trained = read(given(frame), label=WORDS)
    assert_array_equal(trained["label"], MARKS, strict=True)
    assert_array_equal(like(trained, given(frame[:1]))["label"], MARKS[:1])


def test_a_sample_that_the_table_of_ticks_lacks_has_no_label():
    ticks = pd.DataFrame(np.where(MARKS, "x", ""), columns=WORDS).rename_axis("id")
    labels = read({"f": FEATURES.rename_axis("id"), "labels": ticks[1:]})["label"].values
    assert are_tags(labels)
    assert pd.isna(labels[0]).all()
    assert_array_equal(labels[1:], MARKS[1:])


def test_what_may_be_tags_is_told_and_settled_by_the_option(given):
    path = given(FEATURES.assign(label=lists(WORDS, joined(";"))))
    with pytest.warns(DataWarning, match="may list tags"):
        assert read(path)["label"].ndim == 1
    assert_array_equal(read(path, tags=True)["label"], MARKS)


def test_a_comma_marks_decimals_only_where_something_shows_it(tmp_path):
    stars = pd.DataFrame({"a": np.arange(21) % 4, "label": np.resize([3, 4, 5, 3.5, 4.5], 21)})
    style = {"sep": ";", "decimal": ",", "float_format": "%g", "index": False}
    stars.to_csv(path := tmp_path / "stars.csv", **style)
    with pytest.raises(InputError, match="may mark decimals, or separate tags"):
        read(path)
    assert_array_equal(read(path, tags=False)["label"], stars["label"])
    stars.assign(b=FEATURES["b"]).to_csv(path, **style)
    with pytest.warns(DataWarning, match="decimal numbers, though they may list tags"):
        assert_array_equal(read(path)["label"], stars["label"])


def test_a_column_named_tags_among_decimal_commas_is_asked_about(tmp_path):
    table = pd.DataFrame({"a": [0.5, 1.25, 2.5], "b": 1.5, "tags": ["4,27", "4,10", "27,3"]})
    table.to_csv(path := tmp_path / "tags.csv", sep=";", decimal=",", index=False)
    with pytest.raises(InputError, match=r"or separate tags\. Set tags"):
        read(path, label="tags")
    assert list(read(path, label="tags", tags=True)["target"]) == ["3", "4", "10", "27"]
    assert np.allclose(read(path, label="tags", tags=False)["label"], [4.27, 4.1, 27.3])


@pytest.mark.parametrize(
    "classes",
    [
        ["good", "very good", "bad", "very bad"],
        ["tench, Tinca tinca", "goldfish, Carassius auratus", "hen"],
        ["[0, 10)", "[10, 20)", "[20, 30)"],
        ["(0, 10]", "(10, 20]", "(20, 30]"],
    ],
)
def test_classes_of_several_words_stay_classes(classes, recwarn):
    labels = np.resize(classes, 21)
    assert_array_equal(read(FEATURES.assign(labels=labels))["label"], labels)
    assert not recwarn.list


def test_lists_below_a_title_do_not_pass_for_the_delimiter(tmp_path):
    table = FEATURES.assign(tags=[f"{tags};Fog" for tags in lists(WORDS, joined(";"))])
    (path := tmp_path / "t.csv").write_text("Tags of May\n\n" + table.to_csv(index=False))
    with pytest.warns(DataWarning, match="'Fog' and 'fog' are taken as different"):
        assert_array_equal(read(path)["label"][:, 1:], MARKS)


def test_lists_of_one_tag_each_and_tags_named_like_features(given):
    path = given(FEATURES.assign(label=[["a"], ["b"], ["a"]] * 7))
    data = like(read(path), path)
    assert data["target"].values.tolist() == ["a", "b"]
    assert data["label"].values[:2].tolist() == [[True, False], [False, True]]
