"""Plans for made-up GPUs."""

import pytest

from lmkl_dask.errors import InputError
from lmkl_dask.execution.gpus import Gpu
from lmkl_dask.execution.session import Resources, ThreadSession
from lmkl_dask.gp.plan import ProblemSize
from lmkl_dask.gp.planning.planner import make_plan
from tests.problems import classifier


class Host(ThreadSession):
    """A worker for each letter, which names its GPU."""

    def __init__(self, letters, gib):
        super().__init__()
        self.gpus = {at: Gpu(letter, gib * 2**30) for at, letter in enumerate(letters)}

    def resources(self):
        return Resources(len(self.gpus), cores=8, memory=512 * 2**30, remote=True)

    def ask_workers(self, question):
        return self.gpus


def planned(letters, gib, samples=1_000_000, device="cuda"):
    shape = ProblemSize(samples, features=1500, layers=2, columns=10, held=0)
    settings = classifier(device=device, solver="iterative")._settings()
    return make_plan(shape, settings, Host(letters, gib))


def test_the_regions_shrink_to_fit_the_gpu():
    small, large = planned("a", 24), planned("a", 141)
    assert small.region_size < large.region_size
    assert 4 * 1_000_000 * (1500 + 2 * small.region_size) < 24 * 2**30


def test_workers_that_share_a_gpu_share_its_memory_and_speed():
    assert planned("aa", 40).region_size < planned("ab", 40).region_size
    assert planned("aa", 400).seconds > planned("ab", 400).seconds + 50


def test_a_gpu_that_is_too_small_is_refused():
    with pytest.raises(InputError, match=r"needs .*GiB of GPU memory"):
        planned("a", 6)


def test_each_worker_holds_pytorch():
    on_gpus, on_cores = (planned("abcd", 80, 500, device) for device in ("cuda", "cpu"))
    assert on_gpus.worker_memory > on_cores.worker_memory + 4 * 600 * 2**20
