"""Starts a job's driver as a process of its own, which outlives the terminal."""

import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from lmkl_dask.errors import BusyError, InputError
from lmkl_dask.execution.connect import PLACES, connect
from lmkl_dask.execution.session import active_client
from lmkl_dask.runs.folder import JobFolder, RunFolder
from lmkl_dask.runs.job import Job, make_job
from lmkl_dask.runs.notebook import show_job
from lmkl_dask.runs.retraining.policy import KEYS, make_policy
from lmkl_dask.runs.retraining.versions import RetrainingFolder
from lmkl_dask.runs.status import announce, is_running, status
from lmkl_dask.storage.files import writing
from lmkl_dask.storage.paths import Location, existing, is_local

_DETACHED = getattr(subprocess, "DETACHED_PROCESS", 0)
"""What start_new_session does elsewhere, on Windows."""


def submit(
    data: Any,
    out: Location | None = None,
    *,
    scheduler: str | None = None,
    read_options: Mapping[str, Any] | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Start `train`, or `retrain` for a job with [retrain], and return its first `status`.

    It runs on `scheduler`, else where the job file says, else on the active client's cluster.
    In Jupyter, the cell goes on showing the job's progress, and at the end its scores or error.
    """
    job = make_job(data, read_options, settings, KEYS).placed({"scheduler": scheduler})
    if job.path is None:
        raise InputError("A submitted job reads its own data. Write it with lmkl convert.")
    source = existing(job.path)
    if not job.cluster.keys() & {"workers", *PLACES} and (client := active_client()):
        job = job.placed({"scheduler": client.scheduler.address})
    make_policy(job.retrain or {})
    text = _job_text(job)
    if "scheduler" in job.cluster:
        with connect(**job.cluster):
            pass  # a wrong address is told here, and not only in the log
    folder = (RunFolder if job.retrain is None else RetrainingFolder)(job.folder(out))
    if folder.path.storage_options or source.storage_options:
        raise InputError(
            "The options of a path, such as its keys, are never stored, so a submitted job would "
            "lack them. Give them in the environment, such as AWS_ENDPOINT_URL."
        )
    with folder.claimed():
        # A driver that is still starting has not claimed the folder yet.
        if is_running(folder.path):
            raise BusyError(f"Another job is using {folder.path}. Wait for it, or cancel it.")
        _start("train" if job.retrain is None else "retrain", text, folder)
    first = status(folder.path) | {"folder": str(folder.path)}
    show_job(first)
    return first


def _job_text(job: Job) -> str:
    tables = {"data": {"path": job.path} | job.data, "model": job.model, "cluster": job.cluster}
    tables |= {} if job.retrain is None else {"retrain": job.retrain}
    given = {
        name: {key: value for key, value in table.items() if value is not None}
        for name, table in tables.items()
    }
    try:
        return tomli_w.dumps({"method": job.method, "task": job.task} | given)
    except TypeError as error:
        raise InputError(f"A submitted job takes only what a job file can hold: {error}.") from None


def _start(command: str, text: str, folder: JobFolder) -> None:
    job_file = folder.path / "submitted.toml"
    with writing(job_file) as draft:
        draft.write_text(text, encoding="utf-8")
    # Object storage cannot be appended to.
    home = folder.path.path if is_local(folder.path) else tempfile.mkdtemp(prefix="lmkl-")
    log = Path(home) / "driver.log"
    arguments = [sys.executable, "-m", "lmkl_dask", command, str(job_file), f"--out={folder.path}"]
    with log.open("ab") as output:
        driver = subprocess.Popen(
            arguments,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            creationflags=_DETACHED,
        )
    announce(folder.path, driver.pid, log=str(log))
    driver.returncode = 0  # nobody waits for it, and Python would warn of that
