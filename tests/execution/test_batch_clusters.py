import os

import pytest

from lmkl_dask.errors import ClusterError
from lmkl_dask.execution.batch_clusters import slurm_cluster

pytestmark = pytest.mark.slow


@pytest.fixture
def sbatch(tmp_path, monkeypatch):
    """Stands in for Slurm's commands, and keeps each script that is submitted."""
    pytest.importorskip("dask_jobqueue")
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    for name, text in {"sbatch": 'cp "$1" "job.$$"; echo Submitted $$', "scancel": ""}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    return tmp_path / "sbatch"


OPTIONS = {"cores": 16, "memory": "64GB", "scheduler_options": {"host": "tls://127.0.0.1"}}


def test_each_worker_is_a_slurm_job(sbatch):
    with slurm_cluster(OPTIONS, 4, None):
        scripts = [script.read_text() for script in sbatch.parent.glob("job.*")]
    assert len(scripts) == 4
    assert all("--nthreads 16" in script and "--tls-key" in script for script in scripts)


def test_a_refusal_by_sbatch_is_told(sbatch):
    sbatch.write_text("#!/bin/sh\necho invalid partition >&2; exit 1\n")
    with pytest.raises(ClusterError, match="invalid partition"), slurm_cluster(OPTIONS, 2, None):
        pass
