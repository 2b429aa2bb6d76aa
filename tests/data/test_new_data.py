"""`read_like`: data for a model that is already trained."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from lmkl_dask.data.convert import convert
from lmkl_dask.data.readers import read, read_like
from lmkl_dask.errors import InputError


def reader_like(dataset):
    record = json.loads(json.dumps(dataset.attrs["read_options"]))
    widths = {name: view.shape[1] for name, view in dataset.items()}
    return lambda path, **overrides: read_like(path, record, widths, **overrides)


@pytest.fixture
def saved(tmp_path):
    def save(frame, name="new.csv", **style):
        frame.to_csv(tmp_path / name, index=False, **style)
        return tmp_path / name

    return save


@pytest.mark.parametrize("rows", [1, 2, 24])
@pytest.mark.parametrize("dropped", [[], ["label"], ["id", "label"]])
def test_named_columns_may_be_reordered_and_written_otherwise(rows, dropped, table, saved):
    like = reader_like(read(saved(table, "train.csv")))
    new = table[:rows].drop(columns=dropped).iloc[:, ::-1].assign(remark="seen")
    dataset = like(saved(new, sep=";", decimal=","))
    assert_array_equal(dataset["hog"], table[["hog_0", "hog_1"]][:rows])
    assert ("label" in dataset.coords) == ("label" not in dropped)


def test_a_lacking_column_is_named(table, saved):
    like = reader_like(read(saved(table, "train.csv")))
    with pytest.raises(InputError, match="'lbp_1'"):
        like(saved(table.drop(columns="lbp_1")))


@pytest.mark.parametrize("rows", [1, 3, 24])
@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("place", [0, 4])
@pytest.mark.parametrize("words", [True, False])
def test_without_a_header_the_label_column_may_be_absent(
    rows, labelled, place, words, table, saved
):
    features = table.drop(columns=["id", "label"])
    frame = features.copy()
    frame.insert(place, "label", table["label"] if words else np.arange(24) % 2)
    options = {} if words else {"label": place + 1}
    like = reader_like(read(saved(frame, "train.csv", header=False), **options))
    dataset = like(saved((frame if labelled else features)[:rows], header=False))
    assert_array_equal(dataset["features"], features[:rows])
    assert ("label" in dataset.coords) == labelled


def test_another_width_is_refused(table, saved):
    frame = table.drop(columns="id")
    like = reader_like(read(saved(frame, "train.csv", header=False)))
    with pytest.raises(InputError, match="5 features here, not 4"):
        like(saved(frame.assign(extra=0.5), header=False))


def test_gaps_are_filled_with_the_training_means(table, saved):
    like = reader_like(read(saved(table, "train.csv"), impute=True))
    dataset = like(saved(table[:2].assign(hog_0=[np.nan, 100])))
    assert dataset["hog"][0, 0] == pytest.approx(table["hog_0"].mean())


@pytest.mark.parametrize("rows", [1, 3, 4, 5])
def test_few_samples_are_not_taken_for_features(rows, tmp_path):
    rng = np.random.default_rng(rows)
    a, b = rng.normal(size=(20, 3)), rng.normal(size=(20, 4))
    np.savez(tmp_path / "train.npz", a=a, b=b, y=np.arange(20) % 2)
    np.savez(tmp_path / "new.npz", b=b[:rows], a=a[:rows])
    dataset = reader_like(read(tmp_path / "train.npz"))(tmp_path / "new.npz")
    assert_array_equal(dataset["a"], a[:rows])
    assert_array_equal(dataset["b"], b[:rows])


@pytest.mark.parametrize("rows", [1, 2, 3, 4, 7])
def test_matlab_samples_in_columns_stay_so(rows, tmp_path):
    from scipy.io import savemat

    rng = np.random.default_rng(rows)
    a, b = rng.normal(size=(20, 3)), rng.normal(size=(20, 4))
    savemat(tmp_path / "train.mat", {"a": a.T, "b": b.T, "y": np.arange(20) % 2})
    savemat(tmp_path / "new.mat", {"a": a[:rows].T, "b": b[:rows].T})
    dataset = reader_like(read(tmp_path / "train.mat"))(tmp_path / "new.mat")
    assert_array_equal(dataset["a"], a[:rows])
    assert_array_equal(dataset["b"], b[:rows])


def test_kernels_of_new_samples(tmp_path):
    points = np.random.default_rng(0).normal(size=(25, 3))
    kernels = np.dstack([points @ points.T, (points @ points.T) ** 2])
    own = np.einsum("iik->ik", kernels)
    np.savez(tmp_path / "train.npz", K=kernels[:20, :20], y=np.arange(20) % 2)
    np.savez(tmp_path / "new.npz", K=kernels[20:, :20], self_similarity=own[20:])
    dataset = reader_like(read(tmp_path / "train.npz"))(tmp_path / "new.npz")
    assert_array_equal(dataset["kernel1"], kernels[20:, :20, 1])
    assert_array_equal(dataset["kernel1_self_similarity"], own[20:, 1])


def test_a_model_trained_on_a_store_reads_files_and_stores(table, saved, tmp_path, assert_holds):
    store = tmp_path / "data.zarr"
    convert(saved(table.rename(columns={"label": "bird"})), store, label="bird")
    like = reader_like(read(store))
    assert_holds(like(saved(table[:3].rename(columns={"label": "bird"}))), table[:3])
    assert_holds(like(store), table)


def test_the_label_chosen_in_a_store_is_remembered(table, tmp_path):
    store = tmp_path / "data.zarr"
    convert(read(table).assign_coords(age=("sample", np.arange(24))), store)
    assert_array_equal(reader_like(read(store, label="age"))(store)["label"], np.arange(24))


def test_columns_of_classes_keep_their_names_in_another_order(table, saved):
    classes = np.resize(["is_c", "is_a", "is_b"], 24)
    marks = {name: 1 * (classes == name) for name in classes}
    frame = table.drop(columns="label").assign(**marks)
    like = reader_like(read(saved(frame, "train.csv"), label="is_*"))
    assert_array_equal(like(saved(frame.iloc[:, ::-1]))["label"], classes)
    apart = {"hog": frame[["hog_0", "hog_1"]], "labels": frame[list(marks)]}
    turned = apart | {"labels": apart["labels"].iloc[:, ::-1]}
    assert_array_equal(reader_like(read(apart))(turned)["label"], classes)
    # Models of earlier releases have numbered classes, and list their columns.
    numbered = read(frame, label="is_*")
    numbered.attrs["read_options"]["found"]["classes"] = list(marks)
    assert_array_equal(reader_like(numbered)(frame.iloc[:, ::-1])["label"], np.arange(24) % 3)


@pytest.mark.parametrize("nothing", [None, np.full(3, np.nan)])
def test_a_shard_or_a_batch_without_any_array_lacks_that_view(nothing, table, tmp_path):
    vectors = np.random.default_rng(0).random((20, 3))
    bare = table[:4].assign(deep=[nothing] * 4)
    bare.to_parquet(tmp_path / "part-0.parquet", index=False)
    table[4:].assign(deep=list(vectors)).to_parquet(tmp_path / "part-1.parquet", index=False)
    trained = read(tmp_path)
    assert_array_equal(trained["deep"], np.vstack([np.full((4, 3), np.nan), vectors]))
    for batch in (bare, tmp_path / "part-0.parquet"):
        assert_array_equal(reader_like(trained)(batch)["deep"], np.full((4, 3), np.nan))
