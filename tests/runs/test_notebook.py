"""A submitted job shows itself in Jupyter, and nowhere else."""

import shutil
import threading

import pytest

from lmkl_dask import convert, retrain, status
from lmkl_dask.runs.notebook import _follow, show_job
from lmkl_dask.runs.status import announce
from lmkl_dask.storage.paths import resolve_path
from tests.runs.test_fair_gate import SVM, collection


def test_the_last_status_has_the_outcome_and_plain_python_shows_nothing(tmp_path, capsys):
    retrain(collection(), tmp_path, **SVM)
    night = retrain(collection(signal=0.1, seed=1), tmp_path, **SVM)
    last = status(tmp_path, wait=True)
    assert last["outcome"] == "rejected" and night["reason"] in last["summary"]
    threads = set(threading.enumerate())
    show_job(last | {"folder": tmp_path})
    assert set(threading.enumerate()) <= threads and not capsys.readouterr().out


@pytest.mark.parametrize(("event", "text"), [("deleted", "cannot be read"), ("used", "another")])
def test_following_ends_when_the_job_loses_its_folder(tmp_path, monkeypatch, event, text):
    monkeypatch.setattr("lmkl_dask.runs.status._BEAT_SECONDS", 0.01)
    folder, shown = resolve_path(tmp_path), []

    class Handle:
        def update(self, bundle, raw):
            shown.append(bundle["text/plain"])
            if len(shown) == 1:
                shutil.rmtree(tmp_path) if event == "deleted" else announce(folder, started=0)

    _follow(Handle(), announce(folder) | {"folder": str(folder)})
    assert len(shown) == 2 and text in shown[1]


@pytest.mark.slow
def test_a_kernel_shows_the_scores_or_the_error_and_keeps_no_thread(tmp_path):
    nbclient, nbformat = map(pytest.importorskip, ("nbclient", "nbformat"))
    convert(collection(60), tmp_path / "data.zarr")
    wait = """
for thread in threading.enumerate():
    if thread.name == "lmkl-job":
        thread.join(300)
        assert thread.daemon and not thread.is_alive()
"""
    sources = [
        "import threading; from lmkl_dask import submit",
        "job = submit('data.zarr', 'run', max_iter=1)",
        wait,
        "job = submit('data.zarr', 'other', class_weight={'<b>$x$': 2})",
        wait,
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    cells = nbclient.execute(notebook, cwd=tmp_path, timeout=600).cells
    (finished,), (failed,) = cells[1].outputs, cells[3].outputs
    assert list(finished.data) == list(failed.data) == ["text/plain"]
    assert finished.data["text/plain"].startswith("finished")
    assert "accuracy" in finished.data["text/plain"]
    assert failed.data["text/plain"].startswith("failed") and "<b>$x$" in failed.data["text/plain"]
