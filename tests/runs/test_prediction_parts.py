"""A large dataset is predicted in parts, which a killed command does not repeat."""

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from lmkl_dask import convert, retrain
from lmkl_dask.cli import model_commands
from lmkl_dask.runs import prediction_parts
from lmkl_dask.storage.files import entries
from lmkl_dask.storage.paths import resolve_path
from tests.problems import blob_dataset

JOB = {"scaling": "standard", "max_iter": 0, "tolerance": 1, "verbose": False}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts") / "models"
    for count in (45, 60):
        retrain(blob_dataset(count), folder, **JOB)
    return folder


@pytest.fixture
def predicted(monkeypatch):
    """The first id of each part that is predicted. The third is killed, once."""
    monkeypatch.setattr(prediction_parts, "_ROWS_PER_CORE", 5)
    monkeypatch.setattr("lmkl_dask.execution.session.CPU_COUNT", 1)
    original, firsts = model_commands.prediction_frames, []

    def counted(model, dataset, *options):
        firsts.append(dataset["sample"].values[0])
        if len(firsts) == 3:
            raise KeyboardInterrupt
        return original(model, dataset, *options)

    monkeypatch.setattr(model_commands, "prediction_frames", counted)
    return firsts


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.slow
def test_it_continues_to_the_same_table(tmp_path, models, session, predicted, lmkl, suffix):
    convert(blob_dataset(70, 100), store := tmp_path / "data.zarr")
    command = ["predict", models, store, "--top-k=2", "--coverage=0.8", "--explain"]
    lmkl(*command, "--out", out := tmp_path / f"parts.{suffix}", status=1)
    assert not out.exists()
    result = lmkl(*command, "--out", out)
    assert predicted == ["s100", "s120", "s140", "s140", "s160"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(prediction_parts, "_ROWS_PER_CORE", 100)
        lmkl(*command, "--out", whole := tmp_path / f"whole.{suffix}")
    read = getattr(pd, f"read_{suffix}")
    assert_frame_equal(read(out), read(whole), atol=1e-5)
    assert set(read(out)["version"]) == {result["version"]}
    assert sorted(tmp_path.iterdir()) == [store, out, whole]


@pytest.mark.parametrize("change", ["version", "option", "features", "damage"])
def test_only_parts_that_still_hold_are_used(tmp_path, models, predicted, lmkl, change):
    convert(data := blob_dataset(70, 100), store := tmp_path / "data.zarr")
    lmkl("versions", models, "--use=2")
    command = ["predict", models, store, "--out", tmp_path / "out.csv"]
    lmkl(*command, status=1)
    if change == "version":
        lmkl("versions", models, "--use=1")
    elif change == "option":
        command.append("--top-k=2")
    elif change == "features":
        data["a"][25] += 1
        convert(data, store, "overwrite")
    else:
        for part in tmp_path.glob(".out.csv.parts/*.parquet"):
            part.write_bytes(part.read_bytes()[:-5])
    lmkl(*command)
    assert predicted[3:] == ["s100", "s120", "s140", "s160"][change == "features" :]
    assert set(pd.read_csv(tmp_path / "out.csv")["version"]) == {1 if change == "version" else 2}


@pytest.mark.slow
def test_the_parts_may_lie_on_object_storage(tmp_path, bucket, models, predicted, lmkl):
    convert(blob_dataset(70, 100), store := tmp_path / "data.zarr")
    for status in (1, 0):
        lmkl("predict", models, store, f"--out={bucket}/scored/out.csv", status=status)
    assert len(predicted) == 5
    assert [file.name for file in entries(resolve_path(f"{bucket}/scored"))] == ["out.csv"]
