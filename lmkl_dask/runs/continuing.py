"""Plans that build on earlier work, perhaps on other workers than made it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import xarray as xr

from lmkl_dask.errors import InputError
from lmkl_dask.estimators.localized_base import LocalizedGP
from lmkl_dask.execution.session import current_session
from lmkl_dask.gp.plan import Plan, make_plan
from lmkl_dask.gp.training import shape_of
from lmkl_dask.runs.planning import plan_of

_EXTENDABLE_TILE = 1280


def continued_plan(estimator: Any, dataset: xr.Dataset, recorded: Mapping[str, Any]) -> Any:
    """What decides the model stays. Tiles stay too where they fit, and with them checkpoints."""
    if not isinstance(estimator, LocalizedGP):
        return plan_of(estimator, dataset)
    plan, shape, session = Plan(**recorded), shape_of(estimator._task(dataset)), current_session()
    settings = replace(
        estimator._settings(),
        solver=plan.solver,
        learn_samples=plan.learn_samples,
        n_landmarks=plan.n_landmarks or "auto",
    )
    with suppress(InputError):
        largest = max(plan.tile_size, plan.learn_tile_size)
        now = make_plan(shape, replace(settings, tile_size=largest), session)
        return replace(plan, keep_gram=plan.keep_gram and now.keep_gram, spills=now.spills)
    try:
        return make_plan(shape, settings, session)
    except InputError as error:
        raise InputError(
            f"The plan of this run does not fit now. {error} Another memory_budget plans anew."
        ) from None


def extendable_plan(estimator: LocalizedGP, dataset: xr.Dataset, earlier: Plan | None) -> Plan:
    """The last row of tiles is made again when samples are added, so the tiles are smallish.

    They are those of the `earlier` factor, unless the data has outgrown them.
    """
    plan = plan_of(estimator, dataset)
    if plan.solver != "exact" or estimator.tile_size not in ("auto", None):
        return plan
    size = min(plan.tile_size, _EXTENDABLE_TILE)
    if earlier and earlier.solver == "exact" and 0.7 <= earlier.tile_size / size <= 1.4:
        size = earlier.tile_size
    return replace(plan, tile_size=size)
