"""A time budget, on a clock that only the work of the fit moves."""

import time
from types import SimpleNamespace

import numpy as np
import pytest

from lmkl_dask import train
from lmkl_dask.data.dataset import make_dataset
from lmkl_dask.errors import InputError, NumericalWarning
from lmkl_dask.gp.deadline import Deadline, as_job
from lmkl_dask.gp.learning.objective import Objective
from lmkl_dask.gp.planning.speed import Speed
from lmkl_dask.gp.solvers.iterative.conjugate_gradients import ConjugateGradients
from tests.gp.test_plan import planned
from tests.problems import blobs, classifier

WIDE = {"widths": (12, 9), "spread": 2.0}
NEW = blobs(600, seed=1, **WIDE)
QUICK = {"learn_samples": 100, "failure_rate": 0, "adapt_to_missing": False}


@pytest.fixture
def clock(monkeypatch):
    """`clock.charge(cls, name, seconds)` makes each call of that method take so long."""
    clock = SimpleNamespace(now=1000.0)

    def charge(cls, name, seconds):
        method = getattr(cls, name)

        def charged(*arguments):
            clock.now += seconds
            return method(*arguments)

        monkeypatch.setattr(cls, name, charged)

    clock.charge = charge
    monkeypatch.setattr(time, "monotonic", lambda: clock.now)
    monkeypatch.setattr("lmkl_dask.gp.planning.timing.float32_rate", lambda: 6e10)
    monkeypatch.setattr("lmkl_dask.gp.condition.working_speed", lambda *_: Speed(6e10, 600))
    return clock


def test_a_budget_that_cannot_be_kept_is_refused_before_any_work(tmp_path):
    with pytest.raises(InputError, match=r"takes about .* at the least.*time_budget is 1.00 ms"):
        train(make_dataset(*blobs(300)), tmp_path / "run", time_budget=0.001)
    assert not list((tmp_path / "run").glob("*.zarr"))


def test_a_shorter_budget_plans_a_smaller_model(clock):
    plans = [planned(60_000, time_budget=seconds) for seconds in (3600, 50, 20)]
    assert [plan.solver for plan in plans] == ["iterative", "regions", "regions"]
    assert [plan.limit for plan in plans] == ["", "time", "time"]
    assert plans[2].region_size < plans[1].region_size
    assert plans[1].seconds <= 50 and plans[2].seconds <= 20


def test_learning_stops_in_time_with_its_best_weights(clock):
    clock.charge(Objective, "evaluate", 10)
    model = classifier(time_budget=45).fit(*blobs(300, **WIDE))
    assert 30 <= clock.now - 1000 <= 45 and model.model_.summary.out_of_time
    assert model.score(*NEW) > 0.85


@pytest.mark.parametrize(("budget", "solver"), [(15, "regions"), (75, "iterative")])
@pytest.mark.slow
def test_passes_stop_in_time_with_the_better_of_two_models(clock, budget, solver):
    clock.charge(ConjugateGradients, "step", 10)
    settings = QUICK | {"solver": "iterative", "max_iter": 0, "noise": 0.003}
    with pytest.warns(NumericalWarning, match="time_budget"):
        model = classifier(**settings, time_budget=budget).fit(*blobs(1000, **WIDE))
    assert budget - 10 <= clock.now - 1000 <= budget and model.plan_.solver == solver
    assert model.score(*NEW) > classifier(**settings).fit(*blobs(1000, **WIDE)).score(*NEW) - 0.03


def test_workers_that_prove_slow_get_a_smaller_solve(clock, monkeypatch):
    monkeypatch.setattr("lmkl_dask.gp.condition.working_speed", lambda *_: Speed(2e8, 600))
    with pytest.warns(NumericalWarning, match="For lack of time"):
        model = classifier(**QUICK, max_iter=0, time_budget=30).fit(*blobs(3000, **WIDE))
    assert model.plan_.limit == "time" and model.score(*NEW) > 0.85


def test_a_job_counts_what_it_has_spent_before_the_fit(clock):
    with as_job(3):
        clock.now += 2
        assert Deadline.of_budget("1 min").seconds_left == 55
    assert Deadline.of_budget(60).seconds_left == 60
    assert np.isinf(Deadline.of_budget(None).before(5).shared(2).seconds_left)
