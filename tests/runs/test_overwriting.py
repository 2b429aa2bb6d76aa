"""A run that is overwritten stays whole until the new one is."""

import pytest
from numpy.testing import assert_allclose

from lmkl_dask import load, read_gram, train
from lmkl_dask.errors import InputError
from lmkl_dask.runs import folder, training
from lmkl_dask.runs.folder import RunFolder
from tests.problems import blob_dataset

OLD, NEW = blob_dataset(30), blob_dataset(40, 100, classes=4)
JOB = {"recipe": "paper", "n_clusters": 1, "max_iter": 0, "verbose": False}


def contents(run):
    files = (file for file in run.rglob("*") if file.is_file() and file.name != "status.json")
    return {str(file.relative_to(run)): file.read_bytes() for file in files}


def kill_at(patch, owner, name, after=0):
    original, calls = getattr(owner, name), []

    def killed(*arguments, **options):
        calls.append(name)
        if len(calls) > after:
            raise KeyboardInterrupt
        return original(*arguments, **options)

    patch.setattr(owner, name, killed)


@pytest.fixture
def run(tmp_path):
    train(OLD, tmp_path / "run", **JOB)
    return tmp_path / "run"


@pytest.mark.parametrize(
    ("data", "typo"),
    [
        (OLD, {"scaling": {"typo": "standard"}}),
        (OLD, {"solver": "exakt"}),
        (OLD.assign_coords(label=OLD["label"] * 0), {}),
    ],
)
def test_a_refused_job_changes_no_file(run, data, typo):
    before = contents(run)
    with pytest.raises(InputError):
        train(data, run, overwrite=True, **JOB | typo)
    assert contents(run) == before


@pytest.mark.parametrize("overwrite", [True, False])
def test_a_killed_job_leaves_the_old_run_and_continues(run, overwrite):
    before = contents(run)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        kill_at(patch, training, "require_claim")
        train(NEW, run, overwrite=True, **JOB)
    assert contents(run).items() >= before.items()
    assert len(train(OLD, run, **JOB).classes_) == 3
    model = train(NEW, run, overwrite=overwrite, **JOB)
    assert len(model.classes_) == 4
    assert_allclose(load(run).predict_proba(NEW), model.predict_proba(NEW))
    assert not RunFolder(run).replacement.path.exists()


@pytest.mark.slow
def test_on_object_storage(bucket):
    train(OLD, run := f"{bucket}/overwritten", **JOB)
    train(NEW, run, overwrite=True, **JOB)
    assert len(load(run).classes_) == 4 and read_gram(run).sizes["sample"] == 40
    assert not RunFolder(run).replacement.path.exists()


@pytest.mark.parametrize(("step", "after"), [("copy_tree", 0), ("writing", 2), ("write_json", 3)])
def test_a_kill_during_the_exchange_never_gives_one_job_the_others_model(run, step, after):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        kill_at(patch, folder, step, after)
        train(NEW, run, overwrite=True, **JOB)
    assert len(load(run).classes_) == 4
    with pytest.raises(InputError, match="data has changed"):
        train(OLD, run, **JOB)
    assert len(train(NEW, run, **JOB).classes_) == 4
    assert read_gram(run).sizes["sample"] == 40
