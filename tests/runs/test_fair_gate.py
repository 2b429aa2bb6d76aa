"""The gate compares on samples that neither model trained on, with each model's own features."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.metrics import accuracy_score, root_mean_squared_error

from lmkl_dask import convert, load, make_dataset, retrain
from lmkl_dask.errors import DataWarning, InputError
from lmkl_dask.runs.retraining.roster import read_roster
from lmkl_dask.runs.retraining.versions import prune_versions, use_version
from tests.problems import blob_dataset

SVM = {"method": "svm", "holdout": 0.3, "verbose": False}


def collection(count=200, classes=4, signal=1.0, seed=0, ids=True, first=0):
    """Other seeds are other backbones. More samples leave the earlier ones as they are."""
    rows = np.arange(first, first + count)
    centres = np.random.default_rng([seed, 0]).normal(size=(classes, 16))
    noise = np.random.default_rng([seed, 1]).normal(size=(first + count, 16))[rows]
    names = [f"p{row}" for row in rows] if ids else None
    labels = np.array([f"c{code}" for code in rows % classes])
    return make_dataset({"a": signal * centres[rows % classes] + noise}, labels, ids=names)


def relabelled(data, labels):
    return data.assign_coords(label=("sample", np.asarray(labels)))


def held_out(folder, version, data):
    marks = read_roster(folder / "versions" / str(version)).held_out
    return data.isel(sample=marks[: data.sizes["sample"]])


@pytest.mark.parametrize("ids", [True, False])
@pytest.mark.parametrize(("signal", "outcome"), [(0.2, "rejected"), (1.5, "promoted")])
def test_a_swapped_backbone_meets_the_models_own_score(tmp_path, ids, signal, outcome):
    first = retrain(collection(ids=ids), tmp_path, **SVM)
    night = retrain(collection(260, signal=signal, seed=1, ids=ids), tmp_path, **SVM)
    assert night["outcome"] == outcome
    assert night["compared"]["current"] == first["scores"]["accuracy"]
    assert night["compared"]["samples"] == (first["scores"]["samples"] if ids else 0)
    assert ("give the data ids" in night["reason"]) != ids


@pytest.mark.parametrize("change", ["replaced", "dropped"])
def test_without_ids_any_view_tells_the_samples_again(tmp_path, change):
    def with_second_view(data):
        return data.assign(b=(("sample", "b_feature"), collection(seed=2, signal=0)["a"].values))

    first = retrain(with_second_view(collection(ids=False)), tmp_path, **SVM)
    data = with_second_view(collection(signal=0.2, seed=1, ids=False))
    data = data.isel(sample=slice(None, None, -1)).assign_coords(sample=np.arange(200))
    night = retrain(data if change == "replaced" else data.drop_vars("a"), tmp_path, **SVM)
    assert night["outcome"] == "rejected"
    assert night["compared"]["samples"] == first["scores"]["samples"] == night["scores"]["samples"]
    assert night["compared"]["current"] == first["scores"]["accuracy"]


@pytest.mark.parametrize("trace", ["kept nothing", "other samples"])
def test_a_swap_that_no_sample_shows_is_seen_in_the_score(tmp_path, trace):
    first = retrain(collection(), tmp_path, **SVM)
    if trace == "kept nothing":  # as in the folders of earlier releases
        (tmp_path / "versions/1/answers.parquet").unlink()
        table = pd.read_parquet(file := tmp_path / "versions/1/samples.parquet")
        table[["sample", "label", "held_out"]].to_parquet(file)
    worse = collection(signal=0.3, seed=1, first=0 if trace == "kept nothing" else 500)
    night = retrain(worse, tmp_path, **SVM)
    assert night["outcome"] == "rejected"
    assert night["compared"]["current"] == first["scores"]["accuracy"]


def test_kept_answers_are_marked_by_the_corrected_labels(tmp_path):
    data = collection(signal=0.5)
    wrong = np.where(np.arange(200) % 7 == 0, "c0", data["label"])
    retrain(relabelled(data, wrong), tmp_path, **SVM)
    old, rest = load(tmp_path), held_out(tmp_path, 1, data)
    night = retrain(data, tmp_path, **SVM)
    expected = accuracy_score(rest["label"], old.predict(rest))
    assert night["compared"]["current"] == pytest.approx(expected)


@pytest.mark.parametrize("change", ["a new view", "imputed cells", "ids at last", "other ids"])
def test_a_model_is_not_scored_on_its_samples_under_other_names(tmp_path, change):
    """The labels are noise, so only a sample that it trained on can be answered."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(230, 20))).add_prefix("x_")
    table["label"] = np.array(list("abcde"))[rng.integers(5, size=230)]
    job, file, folder = SVM | {"C": 100.0}, tmp_path / "data.csv", tmp_path / "f"
    if change == "imputed cells":
        table.iloc[:, :20] = table.iloc[:, :20].mask(rng.random((230, 20)) < 0.1)
        job["read_options"] = {"impute": True}
    if change == "other ids":
        table.insert(0, "id", [f"old{row}" for row in range(230)])
    if change == "a new view":
        job["read_options"] = {"views": {"x": ["x_*"]}}
    table[:200].to_csv(file, index=False)
    first = retrain(file, folder, **job)
    if change == "a new view":
        table = table.assign(z_0=rng.normal(size=230), z_1=rng.normal(size=230))
        job["read_options"] = {"views": {"x": ["x_*"], "z": ["z_*"]}}
    if "ids" in change:
        table["id"] = [f"new{row}" for row in range(230)]
    table.to_csv(file, index=False)
    night = retrain(file, folder, **job)
    assert night["outcome"] == "promoted" and night["compared"]["current"] < 0.4
    if "ids" not in change:
        assert night["compared"]["samples"] == night["scores"]["samples"]
        before, after = (read_roster(folder / "versions" / one).held_out for one in "12")
        assert after[:200].tolist() == before.tolist()
        assert before.sum() == first["scores"]["samples"]


def test_new_classes_keep_their_few_samples_and_have_no_say(tmp_path):
    data = collection(420, classes=21, signal=0.6)
    old = data["label"].isin(["c0", "c1", "c2", "c3", "c4", "c5"]).values
    retrain(data.isel(sample=old), tmp_path, **SVM)
    few = old | (np.arange(420) < 3 * 21)
    night = retrain(data.isel(sample=few), tmp_path, **SVM)
    assert night["outcome"] == "promoted" and night["new_classes"]["samples"] == 0
    assert set(held_out(tmp_path, 2, data.isel(sample=few))["label"].values) <= set(
        data["label"].values[old]
    )


def test_old_classes_under_new_names_are_rejected(tmp_path):
    data = collection(400)
    retrain(data.isel(sample=slice(200)), tmp_path, **SVM)
    labels = np.where(np.arange(400) < 200, data["label"], np.char.upper(data["label"].values))
    night = retrain(relabelled(data, labels), tmp_path, **SVM)
    assert night["outcome"] == "rejected" and "by other names" in night["reason"]


def test_a_method_that_cannot_judge_says_so_and_trains_on_all(tmp_path, lmkl):
    for count in (12, 39):
        night = retrain(collection(count), tmp_path, method="svm", verbose=False)
        assert (night["outcome"], night["samples"], night["judged_on"]) == ("promoted", count, None)
        assert "cannot be judged" in night["reason"]
    assert len(lmkl("versions", tmp_path)["versions"]) == 2
    night = retrain(collection(200), tmp_path, method="svm", verbose=False)
    assert night["compared"]["samples"] >= 10


def test_trusted_samples_take_the_place_of_the_holdout(tmp_path, lmkl):
    def write(data, name):
        table = data["a"].to_pandas().add_prefix("a_").assign(label=data["label"].values)
        table.rename_axis("id").to_csv(tmp_path / name)

    (job := tmp_path / "job.toml").write_text(
        'method = "svm"\n[data]\npath = "data.csv"\n[retrain]\ntest = "test.csv"\n'
    )
    data, test = collection(120, signal=0.7), collection(100, signal=0.7, first=110)
    write(data, "data.csv")
    write(test, "test.csv")
    night = lmkl("retrain", job)
    assert (night["judged_on"], night["samples"], night["scores"]["samples"]) == ("test", 110, 100)
    score = lmkl("evaluate", tmp_path / "job.run", tmp_path / "test.csv")["accuracy"]
    assert night["scores"]["accuracy"] == score
    assert lmkl("retrain", job)["outcome"] == "unchanged"

    # All labels moved by one class agree with each other, so no holdout could tell.
    write(relabelled(data, np.roll(data["label"], 1)), "data.csv")
    assert lmkl("retrain", job, status=3)["compared"]["current"] == score
    write(data, "data.csv")
    write(test.isel(sample=slice(80)), "test.csv")
    assert lmkl("retrain", job)["compared"]["samples"] == 80
    write(data, "test.csv")
    assert "none is left to train on" in lmkl("retrain", job, status=2)["error"]
    write(test.isel(a_feature=slice(3)), "test.csv")
    assert "test cannot be used" in lmkl("retrain", job, status=2)["error"]


def test_targets_are_compared_by_name(tmp_path):
    x = np.random.default_rng(0).normal(size=(80, 3))
    targets = pd.DataFrame(x * [1, 10, 100], columns=["u", "v", "w"])
    data = make_dataset(
        {"a": x}, targets.rename(index="p{}".format), ids=[f"p{row}" for row in range(80)]
    )
    job = {"recipe": "paper", "n_clusters": 1, "max_iter": 0, "holdout": 0.3, "verbose": False}
    retrain(data.sel(target=["u", "v"]), tmp_path, **job)
    old, rest = load(tmp_path), held_out(tmp_path, 1, data)
    night = retrain(data.sel(target=["w", "v"]), tmp_path, **job)
    expected = root_mean_squared_error(rest["label"].sel(target="v"), old.predict(rest)[:, 1])
    assert night["compared"]["current"] == pytest.approx(expected)
    assert night["compared"]["candidate"] == pytest.approx(expected, rel=0.2)


def test_unchanged_means_that_no_name_has_changed_either(tmp_path):
    data = collection(60).assign_coords(a_feature=[f"x{at}" for at in range(16)])
    data = relabelled(data, np.arange(60) % 2)
    retrain(data, tmp_path, **SVM)
    unlabelled = relabelled(collection(5, first=60), [np.nan] * 5)
    with pytest.warns(DataWarning, match="no label"):
        pool = xr.concat([data, unlabelled.assign_coords(a_feature=data["a_feature"])], "sample")
        assert retrain(pool, tmp_path, **SVM)["outcome"] == "unchanged"
    for change in (
        lambda old: old.assign_coords(a_feature=[f"z{at}" for at in range(16)]),
        lambda old: old.assign(a=old["a"].assign_attrs(kernel="laplacian")),
        lambda old: relabelled(old, old["label"].values.astype(str)),
        lambda old: old.rename(a="b", a_feature="b_feature"),
        lambda old: old.assign_coords(sample=[f"q{row}" for row in range(60)]),
    ):
        data = change(data)
        assert retrain(data, tmp_path, **SVM)["outcome"] == "promoted"
        assert retrain(data, tmp_path, **SVM)["outcome"] == "unchanged"


def test_an_id_that_names_two_samples_is_refused(tmp_path):
    with pytest.raises(InputError, match="several have 'p0'"):
        retrain(xr.concat([collection(30), collection(1, seed=1)], "sample"), tmp_path, **SVM)


def test_a_rollback_tells_of_removed_samples_and_pruning_erases_them(tmp_path, lmkl):
    data = collection(60)
    retrain(data, tmp_path, **SVM)
    gone = held_out(tmp_path, 1, data)["sample"].values[:1].tolist()
    gone += sorted(set(data["sample"].values) - set(held_out(tmp_path, 1, data)["sample"].values))[
        :2
    ]
    retrain(data.drop_sel(sample=gone), tmp_path, **SVM)
    listed = lmkl("versions", tmp_path, "--rollback")["versions"]
    assert [one["removed"] for one in listed] == [2, 0]
    with pytest.warns(DataWarning, match="Version 1 .* left the data: 2"):
        load(tmp_path)
    lmkl("versions", tmp_path, "--use=2")
    lmkl("versions", tmp_path, "--prune=0")
    assert [folder.name for folder in (tmp_path / "versions").iterdir()] == ["2"]


@pytest.mark.parametrize("spoil", ["shuffled", "renamed"])
@pytest.mark.slow
def test_rejected_labels_stay_rejected_among_any_number_of_sound_ones(tmp_path, spoil):
    data, job = collection(4000), SVM | {"keep": 1}
    labels = data["label"].values.astype(object)
    bad = labels[150:350]
    labels[150:350] = (
        np.random.default_rng(0).permutation(bad) if spoil == "shuffled" else bad + "x"
    )
    spoiled = relabelled(data, labels)
    nights = []
    for count in (150, 350, 900, 4000):
        nights.append(retrain(spoiled.isel(sample=slice(count)), tmp_path, **job))
        prune_versions(tmp_path, 0)
    assert [night["outcome"] for night in nights] == ["promoted", *["rejected"] * 3]
    assert "samples of a rejected night" in nights[-1]["reason"]
    assert retrain(data, tmp_path, **job)["outcome"] == "promoted"


def test_spoiled_labels_do_not_hide_behind_a_night_that_was_rejected_for_its_view(tmp_path):
    retrain(collection(150), tmp_path, **SVM)
    assert retrain(collection(600, signal=0.1), tmp_path, **SVM)["outcome"] == "rejected"
    labels = (data := collection(700))["label"].values.copy()
    labels[600:] = np.random.default_rng(0).permutation(labels[600:])
    assert "labels look wrong" in retrain(relabelled(data, labels), tmp_path, **SVM)["reason"]
    use_version(tmp_path, 3)  # a person says that they are right
    more = xr.concat([relabelled(data, labels), collection(50, first=700)], "sample")
    assert retrain(more, tmp_path, **SVM)["outcome"] == "promoted"


def test_after_a_rollback_across_a_replaced_view_the_advice_leads_to_a_model(tmp_path, lmkl):
    store, folder = tmp_path / "data.zarr", tmp_path / "models"
    predict = ("predict", folder, store, "--out", tmp_path / "out.csv")
    convert(collection(), store)
    retrain(store, folder, **SVM)
    convert(collection(signal=2, seed=1), store, "replace_views")
    retrain(store, folder, **SVM)
    lmkl("versions", folder, "--rollback")
    assert "versions --use" in lmkl(*predict, status=2)["error"]
    night = retrain(store, folder, **SVM)
    assert night["outcome"] == "unchanged" and "--use 2" in night["reason"]
    lmkl("versions", folder, "--prune=0")
    assert retrain(store, folder, **SVM)["outcome"] == "promoted"
    assert lmkl(*predict)["version"] == 3


def test_class_weights_are_not_rejected_for_the_accuracy_that_they_give_up(tmp_path):
    data = blob_dataset(900, spread=2.5)
    data = data.isel(sample=(data["label"].values == 0) | (np.arange(900) < 90))
    assert retrain(data, tmp_path, max_iter=0)["metric"] == "accuracy"
    second = retrain(data, tmp_path, max_iter=0, class_weight="balanced")
    assert (second["metric"], second["outcome"]) == ("balanced_accuracy", "promoted")
