import subprocess
import sys
import tomllib
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from lmkl_dask import load, read, read_gram
from lmkl_dask.cli.main import main
from lmkl_dask.runs.job import make_job
from lmkl_dask.runs.retraining.policy import make_policy
from tests.problems import blobs, waves

ROOT = Path(__file__).parents[2]
CLASSES = np.array(["=1+1", "007", "owl, barn"])


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    views, codes = blobs(spread=0.3)
    np.savez("data.npz", y=CLASSES[codes], **views)
    return "data.npz"


def test_from_a_file_to_predictions(data, lmkl):
    assert lmkl("plan", data)["solver"] == "exact"
    trained = lmkl("train", data, "--out=run", "--set=recipe=paper", "--set", "kernels.b=linear")
    assert trained["weights"] == lmkl("inspect", "run")["weights"]
    assert lmkl("status", "run")["state"] == "finished"
    assert lmkl("evaluate", "run", data)["accuracy"] > 0.95
    lmkl("predict", "run", data, "--out=out.parquet", "--top-k=2")
    table, model = pd.read_parquet("out.parquet"), load("run/model.zarr")
    assert_array_equal(table["prediction"], model.predict(read(data)))
    assert_allclose(table["probability_2"], np.sort(model.predict_proba(read(data)))[:, -2])
    lmkl("predict", "run", data, "--out=out.csv")
    cells = set(pd.read_csv("out.csv", dtype=str)["prediction"])
    assert len(cells) == 3
    assert not any(cell.startswith("=") for cell in cells)


@pytest.mark.slow
def test_the_recorded_job_gives_the_same_model(data, lmkl):
    first = lmkl("train", data, "--out=run")
    assert tomllib.loads(Path("run/job.toml").read_text())["model"]["objective"] == "loo"
    assert lmkl("train", "run/job.toml", "--out=again")["weights"] == first["weights"]


def test_gram_alone(data, lmkl):
    lmkl("gram", data, "--out=gram.zarr", "--set=kernels=linear", "--set=recipe=paper")
    view = read(data)["b"].values
    assert_allclose(read_gram("gram.zarr").sel(view="b"), view @ view.T, atol=1e-12)


def test_regression(tmp_path, lmkl):
    views, targets = waves()
    np.savez(path := tmp_path / "waves.npz", y=targets, **views)
    lmkl("train", path, "--out", tmp_path / "run")
    error = load(tmp_path / "run").predict(views) - targets
    scores = lmkl("evaluate", tmp_path / "run", path)
    assert_allclose(scores["rmse"], np.sqrt(np.mean(error**2)))
    assert_allclose(scores["r2"], 1 - np.mean(error**2) / targets.var())


def test_a_view_that_a_file_lacks(data, lmkl):
    lmkl("train", data, "--out=run")
    np.savez("half.npz", a=read(data)["a"], y=np.load(data)["y"])
    assert "'b'" in lmkl("evaluate", "run", "half.npz", status=2)["error"]
    assert lmkl("evaluate", "run", "half.npz", "--allow-absent-views")["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("[model]\nn_cluster = 2", "Did you mean 'n_clusters'"),
        ("[modle]", "Did you mean 'model'"),
        ("[cluster]\nworker = 2", "Did you mean 'workers'"),
        ("[retrain]\ntolerence = 0", "Did you mean 'tolerance'"),
        ("[model]\nmemory_budget = '1 kB'", "raise memory_budget"),
        ("[model", "not valid TOML"),
    ],
)
def test_a_bad_job_is_told_in_a_line(data, capsys, table, message):
    Path("job.toml").write_text(f'[data]\npath = "{data}"\n{table}\n')
    assert main(["retrain" if "retrain" in table else "train", "job.toml"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize(
    "path", sorted([*ROOT.glob("jobs/**/*.toml"), *ROOT.glob("deploy/**/*.toml")]), ids=str
)
def test_example_jobs_are_valid(path):
    job = make_job(path)
    assert job.path
    assert make_policy(job.retrain or {}).keep


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("jobs/datasets/*.toml")), ids=lambda p: p.stem)
def test_public_sets_train_from_their_jobs(path, shared_data, tmp_path, lmkl):
    result = lmkl("train", path, "--out", tmp_path / "run", "--set=learn_samples=400")
    assert sum(result["weights"].values()) == pytest.approx(1)


@pytest.mark.slow
def test_demo(tmp_path):
    command = [sys.executable, "-m", "lmkl_dask", "demo", f"--out={tmp_path / 'demo'}"]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert float(printed.partition("digits: accuracy ")[2].partition("%")[0]) > 97
    assert (tmp_path / "demo" / "report.html").is_file()


def test_a_table_without_one_view_and_with_numbered_classes(data, lmkl):
    views, codes = blobs(spread=0.3)
    table = pd.concat([pd.DataFrame(view).add_prefix(f"{v}_") for v, view in views.items()], axis=1)
    table["label"] = np.array(["1.1", "1.10", "1.2"])[codes]
    table.to_csv("all.csv", index=False)
    table.filter(regex="^b_|label").to_csv("half.csv", index=False)
    assert lmkl("train", "all.csv", "--out=run")["classes"] == ["1.1", "1.10", "1.2"]
    assert "'a'" in lmkl("evaluate", "run", "half.csv", status=2)["error"]
    assert lmkl("evaluate", "run", "half.csv", "--allow-absent-views")["accuracy"] > 0.9


@pytest.mark.slow
def test_a_comparison_goes_into_the_report(data, lmkl):
    lmkl("train", data, "--out=run")
    lmkl("compare", data, "--splits=2", "--set=recipe=paper", "--out=scores.csv")
    lmkl("report", "run", "--comparison=scores.csv", "--out=report.html")
    assert "Plot: Comparison" in Path("report.html").read_text()


def test_a_warning_is_printed_once(tmp_path, capsys):
    views, labels = blobs(30)
    np.savez(tmp_path / "data.npz", y=np.r_[9, labels[1:]], **views)
    with warnings.catch_warnings(action="always"):
        assert main(["train", str(tmp_path / "data.npz"), "--out", str(tmp_path / "run")]) == 0
    assert capsys.readouterr().err.count("Only one sample") == 1
