"""No command's output destroys its input."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lmkl_dask import convert, train


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    home = tmp_path_factory.mktemp("outputs")
    (home / "study").mkdir()
    values = np.random.default_rng(0).normal(size=(30, 3))
    ids = [f"p{row}" for row in range(30)]
    clinic = {"id": ids, "age": values[:, 0], "label": np.arange(30) % 2}
    pd.DataFrame(clinic).to_csv(home / "study/clinic.csv", index=False)
    genes = {"id": ids, "a": values[:, 1], "b": values[:, 2]}
    pd.DataFrame(genes).to_csv(home / "study/genes.csv", index=False)
    pd.DataFrame(genes).to_csv(home / "other.csv", index=False)
    convert(home / "study", home / "data.zarr")
    train(home / "study", home / "run", recipe="paper", max_iter=0, verbose=False)
    (home / "job.toml").write_text('[data]\npath = "study"\n')
    (home / "link").symlink_to(home / "study")
    (home / "link.csv").symlink_to(home / "study/genes.csv")
    return home


@pytest.fixture(autouse=True)
def at_home(made, monkeypatch):
    monkeypatch.chdir(made)


@pytest.mark.parametrize(
    "command",
    [
        "predict run study --out study/genes.csv",
        "predict run link --out study/../study/genes.csv",
        "predict run study --out link/genes.csv",
        "predict run link.csv --out study/genes.csv",
        "predict run data.zarr --out study/genes.csv",
        "predict run study --coverage 0.9 --conformalize other.csv --out other.csv",
        "audit run --overwrite --out study/clinic.csv",
        "compare job.toml --out study/clinic.csv",
        "compare study --splits other.csv --out other.csv",
        "compare study --test other.csv --out other.csv",
        "convert data.zarr --out data.zarr --overwrite",
        "convert data.zarr/zarr.json --out data.zarr --overwrite",
    ],
)
def test_it_is_refused(lmkl, command):
    def contents():
        return {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}

    before = contents()
    assert "would be lost" in lmkl(*command.split(), status=2)["error"]
    assert contents() == before


def test_results_may_be_written_again_beside_the_model(lmkl):
    for _ in range(2):
        assert lmkl("predict", "run", "study", "--out=run/answers.csv")["samples"] == 30
    assert lmkl("train", "run/job.toml", "--out=run")["classes"] == [0, 1]
