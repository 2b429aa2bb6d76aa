"""`monitor`, and what the other commands make of its findings."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from lmkl_dask import convert, load, monitor, retrain, train
from lmkl_dask.cli.main import main
from lmkl_dask.data.dataset import make_dataset
from lmkl_dask.errors import InputError
from lmkl_dask.report import write_report
from tests.gp.test_fusion import sensors
from tests.problems import blob_dataset, blobs, classifier, regressor, take

SHAPE = {"classes": 6, "widths": (6, 6, 6), "spread": 0.7}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("monitored") / "run"
    train(blob_dataset(240, **SHAPE), folder, verbose=False)
    return folder


@pytest.fixture(scope="module")
def model(run):
    return load(run)


def batch(count=200, **changes):
    views, labels = blobs(count, seed=5, **SHAPE)
    order = np.random.default_rng(0).permutation(count)
    views = take(views, order)
    return views | {name: change(views[name]) for name, change in changes.items()}, labels[order]


def frozen(x):
    return np.tile(x[0], (len(x), 1))


def shifted(x):
    return np.roll(x, 1, axis=0)


def faulty(found):
    return {name: view["kind"] for name, view in found["views"].items() if view["status"] != "ok"}


@pytest.mark.parametrize(
    ("change", "kind", "words"),
    [
        (frozen, "repeated", "frozen"),
        (np.zeros_like, "repeated", "all zeros"),
        (lambda x: 1000 * x, "units", "times their usual size"),
        (lambda x: x + np.eye(6)[2] * 4, "unusual", "unlike the training data"),
        (shifted, "disagreement", "shifted by one"),
        (lambda x: np.where(np.arange(200)[:, None] < 80, np.nan, x), "missing", "in 40% of"),
    ],
)
def test_a_fault_is_named_with_its_reason(model, change, kind, words):
    found = monitor(model, batch(b=change)[0])
    assert found["outcome"] == "faulty" and faulty(found) == {"b": kind}
    assert words in found["views"]["b"]["reason"]


@pytest.mark.parametrize("count", [1, 30, 200, 20_000])
def test_sound_data_raises_no_alarm(model, count):
    found = monitor(model, batch(count)[0])
    assert (found["outcome"], found["checked"]) == ("ok", min(count, 2000))
    assert bool(found["notes"]) == (count == 1)


@pytest.mark.parametrize("seed", range(3))
def test_views_of_few_distinct_rows_raise_no_alarm(seed):
    def data(count, seed):
        (views, labels), random = blobs(count, seed=seed), np.random.default_rng(seed)
        return views | {"brand": np.eye(3)[(labels + random.integers(2, size=count)) % 3]}, labels

    model = classifier().fit(*data(120, seed))
    assert monitor(model, data(300, seed + 10)[0])["outcome"] == "ok"


def test_the_samples_of_a_group_count_as_one():
    views, labels = blobs(240, **SHAPE)
    views["a"][::10] = np.nan
    model, rows = classifier().fit(views, labels), np.repeat([1, 2, 3, 4, 5, 10, 20, 30], 20)
    random = np.random.default_rng(0)
    data = make_dataset({name: random.normal(view[rows], 0.02) for name, view in views.items()})
    assert monitor(model, data)["views"]["a"]["kind"] == "missing"
    assert monitor(model, data.assign_coords(group=("sample", rows)))["outcome"] == "ok"


def test_another_mix_of_classes_is_told_and_is_no_fault(model):
    views, labels = batch(900)
    found = monitor(model, take(views, labels == 2))
    assert found["outcome"] == "ok" and "mix of classes" in found["notes"][0]


def test_views_that_freeze_together_are_all_named(model):
    views, _ = batch()
    still = {name: view * (np.arange(200) >= 160)[:, None] for name, view in views.items()}
    assert faulty(monitor(model, still)) == dict.fromkeys(views, "repeated")


def test_two_faults_are_both_named(model):
    assert faulty(monitor(model, batch(a=frozen, c=lambda x: x / 100)[0])).keys() == {"a", "c"}


def test_of_two_views_that_contradict_each_other_neither_is_blamed_alone():
    views, labels = blobs(150, **SHAPE)
    del views["c"]
    given = batch(b=shifted)[0]
    del given["c"]
    found = monitor(classifier().fit(views, labels), given)
    assert faulty(found) == {"a": "undecided", "b": "undecided"}
    assert "cannot tell which" in found["views"]["a"]["reason"]


def test_regression_and_sparse_views_are_monitored():
    def thin(views):
        return views | {"c": sparse.csr_array(views["c"])}

    (views, target), given = sensors(200, 0), sensors(200, 1)[0]
    fitted = regressor().fit(thin(views), target)
    assert monitor(fitted, thin(given))["outcome"] == "ok"
    assert faulty(monitor(fitted, thin(given | {"a": shifted(given["a"])}))) == {
        "a": "disagreement"
    }
    assert faulty(monitor(fitted, thin(given | {"c": frozen(given["c"])}))) == {"c": "repeated"}


def test_a_bad_cell_is_named_by_its_row_in_a_large_batch(model):
    views = batch(5000)[0]
    views["a"][4999, 0] = np.inf
    with pytest.raises(InputError, match="row 4999"):
        monitor(model, views)


def saved(path, **changes):
    views, labels = batch(**changes)
    np.savez(path, y=labels, **views)
    return path


def test_the_commands_warn_and_drop(run, lmkl, tmp_path):
    sound, spoiled = saved(tmp_path / "sound.npz"), saved(tmp_path / "spoiled.npz", a=frozen)
    assert lmkl("monitor", run, sound)["outcome"] == "ok"
    assert faulty(lmkl("monitor", run, spoiled, status=4)) == {"a": "repeated"}
    assert lmkl("evaluate", run, sound)["faulty_views"] == {}
    assert "frozen" in lmkl("evaluate", run, spoiled)["faulty_views"]["a"]

    tables = {}
    for choice in ("auto", "a"):
        out = tmp_path / f"{choice}.csv"
        result = lmkl("predict", run, spoiled, "--out", out, "--drop-views", choice, "--health")
        assert (result["dropped_views"], result["faulty_views"]) == (["a"], {})
        tables[choice] = pd.read_csv(out)
    pd.testing.assert_frame_equal(*tables.values())
    assert tables["a"]["health_a"].isna().all() and tables["a"]["health_b"].mean() > 0.8
    assert (tables["a"]["prediction"] == batch()[1]).mean() > 0.9
    for choice, words in (("x", "view 'x'"), ("a,b,c", "all views")):
        assert words in lmkl("evaluate", run, sound, "--drop-views", choice, status=2)["error"]


def test_a_view_that_is_dropped_as_faulty_is_named_with_the_reason(run, tmp_path, capsys):
    spoiled, out = saved(tmp_path / "spoiled.npz", a=frozen), tmp_path / "out.csv"
    assert main(["predict", str(run), str(spoiled), f"--out={out}", "--drop-views=auto"]) == 0
    printed = capsys.readouterr()
    reason = "It seems frozen: 100% of the samples repeat the same few rows."
    assert printed.err.count(f"warning: View 'a' is faulty. {reason}\n") == 1
    assert "View 'a' is left out." in printed.out


def test_a_faulty_view_that_auto_keeps_is_named_with_the_reason(run, tmp_path, capsys):
    spoiled = saved(tmp_path / "spoiled.npz", a=lambda x: np.r_[frozen(x[:100]), x[100:]])
    assert main(["evaluate", str(run), str(spoiled), "--drop-views=auto"]) == 0
    printed = capsys.readouterr()
    assert "auto keeps it, since it may still tell something; --drop-views a " in printed.err
    assert "left out" not in printed.out


def test_a_view_made_from_a_column_is_dropped_too(lmkl, tmp_path):
    views, labels = blobs(60)
    table = pd.DataFrame(views["a"]).add_prefix("a_").assign(label=labels)
    table["brand"] = np.array(["x", "y", "z"])[labels]
    table["title"] = np.array(["red shoe", "blue hat", "green sock"])[labels]
    table.to_csv(whole := tmp_path / "whole.csv", index=False)
    table.drop(columns=["brand", "title"]).to_csv(bare := tmp_path / "bare.csv", index=False)
    run, dropped, absent = tmp_path / "run", tmp_path / "dropped.csv", tmp_path / "absent.csv"
    lmkl("train", whole, "--out", run, "--categorical=brand", "--text=title", "--set=max_iter=0")
    lmkl("predict", run, whole, "--out", dropped, "--drop-views=brand,title")
    lmkl("predict", run, bare, "--out", absent, "--allow-absent-views")
    pd.testing.assert_frame_equal(pd.read_csv(dropped), pd.read_csv(absent))


def test_only_a_view_that_is_dropped_may_be_absent(run, lmkl, tmp_path):
    views, labels = batch()
    files = {names: tmp_path / f"{names}.npz" for names in ("abc", "bc", "c")}
    for names, path in files.items():
        np.savez(path, y=labels, **{name: views[name] for name in names})
    scores = lmkl("evaluate", run, files["abc"], "--drop-views=a,a")
    assert scores["dropped_views"] == ["a"]
    assert lmkl("evaluate", run, files["bc"], "--drop-views=a") == scores

    predict = ("predict", run, "--out", tmp_path / "out.csv", "--drop-views=a")
    for rest in [files["c"]], [files["abc"], "--coverage=0.9", "--conformalize", files["c"]]:
        assert "lacks the view 'b'" in lmkl(*predict, *rest, status=2)["error"]
        lmkl(*predict, *rest, "--allow-absent-views")
    assert "view 'a'" in lmkl("evaluate", run, files["bc"], "--drop-views=auto", status=2)["error"]


@pytest.mark.slow
def test_the_report_tells_of_the_given_data(model, tmp_path):
    write_report(model, tmp_path / "report.html", data=make_dataset(batch(a=frozen)[0]))
    assert "view “a” is faulty. It seems frozen" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.slow
def test_retraining_checks_the_new_samples(tmp_path):
    store, night = tmp_path / "store.zarr", blob_dataset(60, first=1000, **SHAPE)
    convert(blob_dataset(200, **SHAPE), store)
    retrain(store, tmp_path / "versions", verbose=False)
    convert(night.assign(c=night["c"] * 50), store, mode="append")
    drift = retrain(store, tmp_path / "versions", verbose=False)["drift"]
    assert [one["view"] for one in drift if one["kind"] == "fault"] == ["c"]


def embedded(count, seed):
    """One wide view that tells 12 classes apart, and two that hardly do."""
    views, labels = blobs(count, seed=seed, classes=12, widths=(150, 20, 20), spread=1.5)
    noise = np.random.default_rng(seed).normal(0, 3, (2, count, 20))
    return views | {"b": views["b"] + noise[0], "c": views["c"] + noise[1]}, labels


@pytest.mark.parametrize("per_class", [2, 3, 5])
def test_few_labels_raise_no_false_alarms(per_class):
    new, labels = embedded(480, 99)
    for seed in range(2):
        seen = embedded(12 * per_class, seed)
        model = classifier().fit(*seen)
        batches = [seen[0], new, *(take(new, labels == one) for one in range(6))]
        assert [monitor(model, one)["outcome"] for one in batches] == ["ok"] * 8


def test_too_few_training_samples_are_said_to_be_so():
    model, new = classifier().fit(*blobs(12)), blobs(60, seed=1)[0]
    found = monitor(model, new | {"a": 50 * new["a"]})
    assert found["outcome"] == "ok" and "too few training samples" in found["notes"][0]
    assert faulty(monitor(model, new | {"a": frozen(new["a"])})) == {"a": "repeated"}


def test_a_batch_of_one_known_category_is_no_fault():
    random = np.random.default_rng(0)
    brands, x = random.choice(5, 900, p=[0.3, 0.3, 0.2, 0.15, 0.05]), random.normal(size=(900, 3))
    views, labels = {"x": x, "brand": np.eye(5)[brands]}, x[:, 0] + brands % 2 > 0.5
    model = classifier().fit(take(views, slice(200)), labels[:200])
    for brand in range(5):
        rows = 200 + np.flatnonzero(brands[200:] == brand)
        assert monitor(model, take(views, rows))["outcome"] == "ok"


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        (lambda x: np.nan * x, "missing"),
        (lambda x: x * (np.arange(6) < 4), "unusual"),
        (lambda x: x[::-1], "disagreement"),
    ],
)
def test_a_view_that_fails_in_a_whole_batch_is_blamed_alone(model, change, kind):
    for view in "abc":
        assert faulty(monitor(model, batch(**{view: change})[0])) == {view: kind}


def test_a_view_that_still_tells_something_is_not_dropped():
    model = classifier(allow_absent_views=True).fit(*embedded(120, 0))
    new, labels = embedded(240, 1)
    partly = np.where(np.arange(240)[:, None] < 100, new["a"][0], new["a"])
    for changed in (2 * new["a"], partly):
        found = monitor(model, new | {"a": changed})
        assert faulty(found).keys() == {"a"} and not found["views"]["a"]["drop"]
        without = model.score({name: new[name] for name in "bc"}, labels)
        assert model.score(new | {"a": changed}, labels) > without + 0.1
