"""Labels go with their samples, tables are cut by name, and results keep the data's names."""

import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GroupKFold, KFold, cross_val_predict, cross_val_score

from lmkl_dask import LocalizedGPClassifier, LocalizedGPRegressor, as_xy, load, make_dataset, read
from lmkl_dask.errors import DataWarning, InputError
from lmkl_dask.mkl import FixedMKLClassifier
from lmkl_dask.runs.predictions import prediction_frames

ROWS = 30
QUICK = {"max_iter": 0, "random_state": 0}
IDS = pd.Index([f"s{n}" for n in range(ROWS)])


@pytest.fixture
def frame():
    cells = np.random.default_rng(0).normal(size=(ROWS, 4)) + np.arange(ROWS)[:, None] % 2
    return pd.DataFrame(cells, IDS, ["a_0", "a_1", "b_0", "b_1"])


@pytest.fixture
def labels():
    return pd.Series(np.arange(ROWS) % 2, IDS)


def as_views(frame):
    return {"a": frame.filter(like="a"), "b": frame.filter(like="b")[::-1]}


@pytest.mark.parametrize("seed", range(6))
def test_labels_groups_and_weights_are_matched_by_index(seed, frame, labels):
    rng = np.random.default_rng(seed)
    index = [IDS, pd.Index(7 + 3 * np.arange(ROWS), name="patient")][seed % 2]
    frame, labels = frame.set_axis(index), labels.set_axis(index)
    X = [frame, as_views(frame), make_dataset(as_views(frame))][seed % 3]
    given = {"y": labels, "groups": np.arange(ROWS) // 3, "sample_weight": rng.random(ROWS) + 0.5}
    mixed = {k: pd.Series(v, index).sample(frac=1, random_state=rng) for k, v in given.items()}
    model = LocalizedGPClassifier(views={"a": "a_*", "b": "b_*"}, **QUICK)
    plain = {name: np.asarray(values) for name, values in given.items()}
    expected, score = model.fit(X, **plain).predict_proba(X), model.score(X, plain["y"])
    assert_array_equal(model.fit(X, **mixed).predict_proba(X), expected)
    assert model.score(X, mixed["y"]) == score > 0.7


@pytest.mark.parametrize("index", [IDS, pd.Index(7 + 3 * np.arange(ROWS))])
def test_dask_frames_are_matched_by_index_too(index, frame, labels):
    frame, labels = frame.set_axis(index), labels.set_axis(index)
    model = LocalizedGPClassifier(views={"a": "a_*", "b": "b_*"}, **QUICK)
    expected = model.fit(frame, labels).predict_proba(frame)
    lazy = {name: dd.from_pandas(view, 2, sort=False) for name, view in as_views(frame).items()}
    whole, mixed = dd.from_pandas(frame, 2, sort=False), labels.sample(frac=1, random_state=0)
    for X, y in ((whole, mixed), (lazy, labels), (frame, dd.from_pandas(mixed, 2, sort=False))):
        assert_allclose(model.fit(X, y).predict_proba(X), expected, atol=1e-6)


def test_a_dask_frame_with_its_columns_in_another_order_is_not_misread(frame, labels):
    lazy = dd.from_pandas(frame, 2, sort=False)
    model = LocalizedGPClassifier(views={"all": "*"}, **QUICK).fit(lazy, labels)
    with pytest.raises(ValueError, match="same order"):
        model.predict(lazy[list(frame.columns[::-1])])


def test_row_numbers_that_restart_in_each_partition_pair_by_row(frame, labels):
    lazy = {
        name: dd.from_pandas(frame.filter(like=name), parts, sort=False).reset_index(drop=True)
        for name, parts in (("a", 2), ("b", 3))
    }
    data = make_dataset(lazy, labels)
    assert_array_equal(np.hstack([data["a"], data["b"]]), frame)
    assert_array_equal(data["label"], labels)


def test_a_leftover_index_does_not_reorder_the_labels_of_a_dataset(frame, labels):
    rows = frame.assign(y=labels).reset_index(drop=True).sample(frac=1, random_state=0)
    data = read(rows.drop(columns="y"))
    assert LocalizedGPClassifier(**QUICK).fit(data, rows["y"]).score(data, rows["y"].values) > 0.7


def test_bare_numbers_that_overlap_in_part_are_refused(frame, labels):
    numbers = np.arange(ROWS)
    with pytest.raises(InputError, match=r"only in part.*to_numpy"):
        FixedMKLClassifier().fit({"a": frame.set_axis(numbers + 1)}, labels.set_axis(numbers + 5))


@pytest.mark.parametrize(
    "model", [LocalizedGPClassifier(unlabelled_weight=0, **QUICK), FixedMKLClassifier()], ids=type
)
def test_a_sample_without_a_label_is_left_out_and_named(model, frame, labels):
    views, known = as_views(frame), IDS.drop("s7")
    expected = model.fit(as_views(frame.loc[known]), labels[known]).decision_function(views)
    for arguments in ((views, labels[known]), (make_dataset(views, labels.where(IDS != "s7")),)):
        with pytest.warns(DataWarning, match="1 of 30 samples have no label: 's7'"):
            model.fit(*arguments)
        assert_array_equal(model.decision_function(views), expected)
        assert model.classes_.dtype.kind == "i"


def test_patterns_cut_a_frame_as_read_does_and_the_difference_is_told(frame, labels):
    model = LocalizedGPClassifier(**QUICK)
    with pytest.warns(DataWarning, match="read would split.*'a': 'a\\*'"):
        model.fit(frame, labels)
    with warnings.catch_warnings(action="error"):
        model.set_params(views={"features": "*"}).fit(frame, labels)
        cut = model.set_params(views={"a": "a*", "b": "b*"}).fit(frame, labels).predict_proba(frame)
    model = LocalizedGPClassifier(**QUICK).fit(read(frame), labels)
    assert_allclose(model.predict_proba(frame.iloc[:, ::-1].assign(note="new")), cut)


def test_an_empty_row_of_a_frame_is_a_sample(frame, labels):
    model = LocalizedGPClassifier(**QUICK).fit(read(frame), labels)
    expected, rows = model.predict_proba(frame), frame.reset_index(drop=True)
    rows.loc[3] = np.nan
    assert_allclose(model.predict_proba(rows)[4:], expected[4:], atol=1e-6)


def test_a_file_is_matched_by_name_to_the_frame_of_the_fit(frame, labels, tmp_path):
    frame = frame.set_axis(list("pqrs"), axis=1)
    model = LocalizedGPClassifier(**QUICK).fit(frame, labels)
    frame.iloc[:, ::-1].to_csv(tmp_path / "new.csv", index=False)
    assert_allclose(model.predict_proba(tmp_path / "new.csv"), model.predict_proba(frame))


@pytest.mark.parametrize("shape", [(3, ROWS, 40), (3, ROWS, ROWS)])
def test_a_stack_of_kernels_along_the_wrong_axis_is_told_the_axes(shape, labels):
    with pytest.raises(InputError, match="sample, training sample, view"):
        LocalizedGPClassifier(kernels="precomputed").fit(np.ones(shape), labels.to_numpy())


def test_results_keep_the_coordinates_of_the_data(frame, labels):
    data = make_dataset(as_views(frame), labels).assign_coords(
        site=("sample", ["x", "y", "z"] * 10)
    )
    model = LocalizedGPClassifier(**QUICK).fit(data)
    trust = model.view_weights(data)
    assert_allclose(trust.groupby("label").mean().sel(label=1), trust.values[1::2].mean(axis=0))
    xr.testing.assert_identical(model.posterior(data)["site"], data["site"])
    assert model.view_weights(frame)["sample"].values.tolist() == IDS.tolist()


def test_targets_keep_their_names(frame, tmp_path):
    targets = pd.DataFrame({"zinc": frame["a_0"], "lead": 100 + frame["b_0"]})
    data = make_dataset(as_views(frame))
    LocalizedGPRegressor(**QUICK).fit(data, targets[::-1]).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.posterior(data)["target"].values.tolist() == ["zinc", "lead"]
    assert model.score(data, targets[["lead", "zinc"]]) == model.score(data, targets) > 0.5
    (table,) = prediction_frames(model, data)
    assert_array_equal(table[["prediction_zinc", "prediction_lead"]], model.predict(data))
    assert "prediction_lead" in table and "prediction_2" not in table


def test_a_group_gets_the_mixture_of_its_samples(frame):
    views, groups = as_views(frame), pd.Series(np.arange(ROWS) % 7, IDS).where(IDS != "s9")
    model = LocalizedGPRegressor(**QUICK).fit(views, 1e9 + frame["a_0"])
    mean, std = model.predict(views, return_std=True)
    found = model.predict_groups(views, groups[::-1])
    assert found["group"].values.tolist() == [*"0123456", "sample s9"]
    for name, rows in {"2": [2, 16, 23], "sample s9": [9]}.items():
        own = found.sel(group=name)
        assert own["samples"] == len(rows)
        assert_allclose(own["prediction"] - 1e9, mean[rows].mean() - 1e9, atol=1e-5)
        assert_allclose(own["std"] ** 2, (std[rows] ** 2).mean() + mean[rows].var(), 1e-4)


def test_a_dataset_is_cross_validated_like_slices_made_by_hand(frame, labels):
    data = make_dataset(as_views(frame), labels, groups=np.arange(ROWS) // 2)
    model, folds = LocalizedGPClassifier(**QUICK), GroupKFold(2)
    found = cross_val_predict(
        model, *as_xy(data), groups=data["group"], cv=folds, method="predict_proba"
    )
    for train, test in folds.split(frame, groups=data["group"]):
        expected = model.fit(data.isel(sample=train)).predict_proba(data.isel(sample=test))
        assert_array_equal(found[test], expected)


def test_precomputed_kernels_are_split_along_both_axes(frame, labels):
    gram = frame.to_numpy() @ frame.to_numpy().T
    data = make_dataset({"k": gram}, labels.to_numpy())
    data["k"].attrs["kernel"] = "precomputed"
    model, folds = FixedMKLClassifier(kernels="precomputed"), KFold(3, shuffle=True, random_state=0)
    expected = cross_val_score(model, gram, labels.to_numpy(), cv=folds)
    assert_array_equal(cross_val_score(model, *as_xy(data), cv=folds), expected)
    with pytest.raises(InputError, match="both axes"):
        cross_val_score(FixedMKLClassifier(), *as_xy(data))


def test_a_view_that_a_dataset_has_gained_is_left_out_of_predictions(frame):
    old, y = read(frame), np.arange(ROWS) % 2
    model = LocalizedGPClassifier(**QUICK).fit(old, y)
    grown = old.assign(c=(("sample", "c_feature"), np.ones((ROWS, 3))))
    assert_allclose(model.predict_proba(grown), model.predict_proba(old))
    with pytest.raises(InputError, match="'b' is absent"):
        model.predict(grown.drop_vars("b"))
    with pytest.raises(InputError, match="'c' is new"):  # it would be lost to the model
        model.partial_fit(grown, y)
