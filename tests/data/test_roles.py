"""No column gets a role silently, and none that was asked for is lost."""

import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

from lmkl_dask import make_dataset, read
from lmkl_dask.data.gaps import ABSENT, take_rows
from lmkl_dask.data.leaks import find_leak
from lmkl_dask.errors import DataWarning, InputError

RNG = np.random.default_rng(0)
Y = np.repeat([0, 1], 20)
NOISE = pd.DataFrame(RNG.normal(size=(40, 2)), columns=["a", "b"])
VECTORS = RNG.normal(size=(40, 4))


@pytest.fixture
def saved(tmp_path):
    def save(frame, **style):
        frame.to_csv(tmp_path / "table.csv", index=False, **style)
        return tmp_path / "table.csv"

    return save


def features(data):
    return data["features_feature"].values.tolist()


def quietly(*arguments, **options):
    with warnings.catch_warnings(action="error"):
        return read(*arguments, **options)


def test_what_was_named_is_told_without_a_warning(table, saved):
    reading = quietly(saved(table)).attrs["reading"]
    assert reading["label"] == "column 'label' of table.csv"
    assert reading["id"] == "column 'id' of table.csv"
    assert reading["views"]["lbp"] == "columns 'lbp_0', 'lbp_1' of table.csv"


def test_a_label_or_id_found_by_content_draws_a_warning_that_the_option_ends(saved):
    names = [f"n{row}" for row in range(40)]
    path = saved(pd.DataFrame({"name": names, "sex": np.array(["F", "M"])[Y]}).join(NOISE))
    with pytest.warns(DataWarning, match="labels: column 'sex'.*--label"):
        read(path, id="name")
    with pytest.warns(DataWarning, match="ids: column 'name'.*--id"):
        read(path, label="sex")
    assert features(quietly(path, id="name", label="sex")) == ["a", "b"]
    with pytest.warns(DataWarning, match="labels: species.*--label"):
        read({"x": VECTORS, "species": Y})


@pytest.mark.parametrize("name", ["class", "target", "Label"])
def test_a_column_named_like_labels_is_a_feature_unless_it_repeats_them(name, saved):
    rows = NOISE.assign(survived=Y, **{name: np.arange(40) % 3})
    with pytest.warns(DataWarning, match=f"'{name}' is a feature"):
        assert features(read(saved(rows), label="survived")) == ["a", "b", name]
    copy = quietly(saved(rows.assign(**{name: 5 - Y})), label="survived")
    assert copy.attrs["unused"] == [f"features: column {name}"]
    words = saved(rows.assign(**{name: np.resize(["first", "second", "third"], 40)}))
    with pytest.warns(DataWarning, match=f"'{name}'.*categorical"):
        read(words, label="survived")
    assert quietly(words, label="survived", categorical=name).sizes["sample"] == 40


def test_a_column_named_group(saved):
    rows = NOISE.assign(label=Y)
    assert "group" in quietly(saved(rows.assign(group=np.arange(40) // 2))).coords
    with pytest.warns(DataWarning, match="unused: column 'group'"):
        assert "group" not in read(saved(rows.assign(group=np.array(["x", "y"])[Y]))).coords
    path = saved(rows.assign(group=np.arange(40) % 3))
    with pytest.warns(DataWarning, match="3 groups.*--group"):
        read(path)
    assert features(quietly(path, group="none")) == ["a", "b", "group"]
    assert features(quietly(path, views={"features": ["a", "g*"]})) == ["a", "group"]


@pytest.mark.parametrize("name", ["X", "No.", "row", "Zeile"])
@pytest.mark.parametrize("counter", [np.arange(40), RNG.permutation(40) + 1])
def test_a_row_counter_is_no_feature_unless_asked_for(name, counter, saved):
    path = saved(NOISE.assign(label=Y, **{name: counter}))
    with pytest.warns(DataWarning, match=f"'{name}'.* counts the rows"):
        assert features(read(path)) == ["a", "b"]
    assert features(quietly(path, views={"features": ["a", name]})) == ["a", name]


def test_rising_numbers_that_may_be_measurements_stay(saved):
    assert "day" in features(quietly(saved(NOISE.assign(day=np.arange(40), label=Y))))
    with pytest.warns(DataWarning, match="'serial' is a feature"):
        read(saved(NOISE.assign(serial=900 + 2 * np.arange(40), label=Y)))
    with pytest.warns(DataWarning, match="1 is a feature"):
        read({"x": np.c_[np.arange(40), VECTORS], "y": Y})


ARRAYS = {
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(VECTORS),
    "square tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(VECTORS.reshape(40, 2, 2)),
    "nested lists": pa.array(VECTORS.reshape(40, 2, 2).tolist()),
    "large lists": pa.array(VECTORS.tolist(), pa.large_list(pa.float64())),
}


@pytest.mark.parametrize("kind", ARRAYS)
def test_a_parquet_column_of_arrays_is_a_view(kind, tmp_path):
    labels = pa.array(np.array(["p", "q"])[Y].tolist(), pa.string_view())
    columns = {"emb": ARRAYS[kind], "age": NOISE["a"], "label": labels}
    pq.write_table(pa.table(columns), tmp_path / "table.parquet", row_group_size=15)
    data = quietly(tmp_path / "table.parquet")
    assert_array_equal(data["emb"], VECTORS)
    assert_array_equal(data["rest"], NOISE[["a"]])
    assert data["label"].values.tolist() == labels.to_pylist()


@pytest.mark.parametrize("gap", [[np.nan], [], None, [np.nan] * 4])
@pytest.mark.parametrize("in_file", [False, True])
def test_an_array_without_numbers_is_a_missing_view(gap, in_file, tmp_path):
    def source(cell):
        frame = pd.DataFrame({"emb": [cell, *VECTORS[1:]], "age": NOISE["a"], "label": Y})
        frame.to_parquet(tmp_path / "table.parquet")
        return tmp_path / "table.parquet" if in_file else frame

    data = quietly(source(gap))
    assert np.isnan(data["emb"][0]).all()
    assert_array_equal(data["emb"][1:], VECTORS[1:])
    with pytest.raises(InputError, match="column 'emb', data row 1: the array has 2 numbers"):
        read(source([0.5, 0.5]))


def test_text_that_is_not_read_is_named_with_advice_that_works(saved, tmp_path):
    with pytest.raises(InputError, match=r"column 'emb'.*Parquet"):
        read(saved(pd.DataFrame({"emb": VECTORS.tolist(), "age": NOISE["a"], "label": Y})))
    path = saved(NOISE.assign(label=Y, brand=np.resize(["BrandL", "BrandM", "BrandN"], 40)))
    with pytest.raises(InputError, match=r"'BrandL' is not a number.*categorical"):
        read(path)
    assert read(path, categorical="brand")["brand"].shape == (40, 3)
    dump_svmlight_file(VECTORS, Y, str(tmp_path / "train"))
    with pytest.raises(InputError, match="LIBSVM"):
        read(tmp_path / "train")


def test_targets_keep_their_names(saved):
    data = read(saved(NOISE.assign(Cd=VECTORS[:, 0], Cu=VECTORS[:, 1])), label="Cd:Cu")
    assert_array_equal(data["label"].sel(target="Cu"), VECTORS[:, 1])
    assert make_dataset({"x": VECTORS}, NOISE)["target"].values.tolist() == ["a", "b"]


def test_a_view_cannot_have_the_name_of_another_s_features():
    with pytest.raises(InputError, match=r"'b_feature' is reserved.*Rename"):
        make_dataset({"b": VECTORS, "b_feature": VECTORS})


def test_listed_views_are_all_there_is_whatever_the_type_of_a_column():
    frame = NOISE.assign(label=Y, site=["u", "v"] * 20, dose=[1, 5, 5, 9] * 10)
    frame = frame.astype({"site": "category", "dose": "category"})
    data = quietly(frame, views={"own": ["a", "dose"]})
    assert list(data) == ["own"]
    assert_array_equal(data["own"][:4, 1], [1, 5, 5, 9])


def test_categories_that_repeat_the_labels_are_no_silent_view():
    frame = NOISE.assign(target=Y, status=pd.Categorical(np.array(["ill", "well"])[Y]))
    with pytest.raises(InputError, match=r"'status' .* repeats the labels"):
        read(frame)
    with pytest.warns(DataWarning, match=r"'status' .* repeats the labels"):
        assert "status" in read(frame, categorical="status")
    data = quietly(frame.rename(columns={"status": "class"}), label="target")
    assert (list(data), data.attrs["unused"]) == (["features"], ["features: column class"])


def test_groups_that_each_have_one_target_are_kept():
    groups = np.arange(40) // 2
    assert_array_equal(quietly(NOISE.assign(group=groups, target=groups**0.5))["group"], groups)


def test_a_column_for_each_class_gives_classes_beside_an_unlabelled_row():
    frame = NOISE.assign(is_a=1.0 - Y, is_b=1.0 * Y)
    frame.loc[0, ["is_a", "is_b"]] = np.nan
    labels = read(frame, label="is_*")["label"].to_series()
    assert labels.dropna().to_dict() == {at: ["is_a", "is_b"][Y[at]] for at in range(1, len(Y))}


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array, da.from_array])
@pytest.mark.parametrize("labels", [np.repeat(["b", "a", "c"], 400), np.linspace(0, 1, 1200)])
@pytest.mark.parametrize("missing", [0, 300])
def test_a_column_of_the_labels_is_found_in_any_place(kind, labels, missing):
    values = np.zeros((1200, 30))
    values[:, :10] = np.random.default_rng(0).integers(3, size=(1200, 10))
    rows = np.where(np.arange(1200) < missing, ABSENT, np.arange(1200))
    values[:, 18] = labels if labels.dtype.kind == "f" else 7 * pd.factorize(labels)[0]
    assert find_leak(take_rows(kind(values), rows), labels) == 18
    values[-1, 18] = 0
    assert find_leak(take_rows(kind(values), rows), labels) is None
