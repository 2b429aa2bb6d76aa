import pytest

from lmkl_dask.errors import InputError
from lmkl_dask.execution.session import Resources, ThreadSession
from lmkl_dask.gp.plan import ProblemSize
from lmkl_dask.gp.planning.planner import make_plan
from tests.problems import classifier


class Machine(ThreadSession):
    def resources(self):
        return Resources(workers=1, cores=4, memory=16 * 2**30, remote=False)


def planned(samples, layers=4, **settings):
    shape = ProblemSize(samples, features=1500, layers=layers, columns=10, held=0)
    return make_plan(shape, classifier(**settings)._settings(), Machine())


@pytest.mark.parametrize(
    ("samples", "solver", "precision"),
    [
        (500, "exact", "float64"),
        (60_000, "iterative", "float32"),
        (500_000, "regions", "float32"),
        (20_000_000, "nystrom", "float32"),
    ],
)
def test_the_solver_suits_the_size(samples, solver, precision):
    plan = planned(samples)
    assert (plan.solver, plan.precision) == (solver, precision)
    assert plan.peak_memory < 16 * 2**30


def test_a_budget_shrinks_the_work():
    free, tight = planned(6000, 8), planned(6000, 8, memory_budget="200 MB")
    assert free.keep_gram and not tight.keep_gram and tight.peak_memory < free.peak_memory


def test_under_a_budget_the_iterative_solver_keeps_fewer_tiles():
    free, tight = planned(60_000), planned(60_000, memory_budget="3 GiB")
    assert tight.solver == "iterative" and tight.kept_tiles < free.kept_tiles == 1
    assert tight.peak_memory <= 3 * 2**30 < free.peak_memory


def test_the_plan_counts_the_matrices_of_the_experts():
    plan = planned(2000, learn_samples=300)
    assert plan.expert_samples == 2000 and plan.worker_memory > 8 * 8 * 2000**2
    assert planned(2000, memory_budget="700 MiB").expert_samples < 1500


@pytest.mark.parametrize(
    ("settings", "way_out"),
    [
        ({"solver": "exact"}, "regions"),
        ({"learn_samples": "all"}, "learn_samples"),
        ({"tile_size": 100_000}, "tile_size"),
        ({"solver": "nystrom", "n_landmarks": 200_000}, "n_landmarks"),
    ],
)
def test_what_cannot_fit_is_refused_with_figures_and_a_way_out(settings, way_out):
    with pytest.raises(InputError, match=rf"needs .*iB of memory.*{way_out}"):
        planned(500_000, **settings)
