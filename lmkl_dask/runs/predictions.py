"""Any model's predictions as the table that users get, a batch at a time."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import is_classifier

from lmkl_dask.arrays import Array
from lmkl_dask.errors import InputError
from lmkl_dask.estimators.conformal import half_widths, least_probabilities, require_coverage
from lmkl_dask.estimators.group_means import group_means
from lmkl_dask.estimators.localized_base import LocalizedGP
from lmkl_dask.estimators.method import Batch, has_tags, method_of


def prediction_frames(
    model: Any,
    dataset: xr.Dataset,
    top_k: int = 1,
    per_group: bool = False,
    health: bool = False,
    thresholds: Array | None = None,
    coverage: float | None = None,
    explain: bool = False,
) -> Iterator[pd.DataFrame]:
    """One row per sample or group, in order. One that could not be read has its reason instead.

    `thresholds` has the probability from which each class or tag is flagged.
    """
    if top_k < 1 or (top_k > 1 and (has_tags(model) or not is_classifier(model))):
        raise InputError("top-k must be 1 or more, and applies to classes only.")
    require_single_samples(model, per_group, health=health, coverage=coverage, explain=explain)
    if per_group and thresholds is not None:
        raise InputError("--precision and --recall hold for single samples, not with --per-group.")
    covering = _covering(model, coverage)
    details = _health(model, dataset) if health else {}
    details |= _explanation(model, dataset) if explain else {}
    problems = dataset["problem"].to_numpy() if "problem" in dataset.coords else None
    if per_group:
        ids, sizes, whole = group_means(model, dataset)
        batches = iter([whole])
        problems = None if problems is None else np.where(sizes, "", "has no readable photo")
    else:
        ids, method = dataset["sample"].to_numpy(), method_of(model)
        batches = method.batches(dataset, method.has_deviations)
    for batch in batches:
        if has_tags(model):
            columns = _tags(model, batch, thresholds)
        elif is_classifier(model):
            columns = _classes(model, batch, top_k, thresholds)
        else:
            columns = _targets(model, batch)
        more = covering(batch) | {name: values[batch.rows] for name, values in details.items()}
        frame = pd.DataFrame(columns | more | ({"samples": sizes} if per_group else {}))
        if problems is not None:
            reasons = pd.Series(problems[batch.rows], dtype="string").fillna("")
            frame = pd.DataFrame({name: _nullable(values) for name, values in frame.items()})
            frame.loc[(reasons != "").to_numpy(bool), [*columns, *more]] = pd.NA
            frame["problem"] = reasons
        frame.insert(0, "group" if per_group else "sample", ids[batch.rows])
        yield frame


def _nullable(values: pd.Series) -> pd.Series:
    """Figures that happen to be whole in one batch must keep the type of the next."""
    return values.astype("Float64") if values.dtype.kind == "f" else values.convert_dtypes()


def require_single_samples(model: Any, per_group: bool, **flags: Any) -> None:
    """Refuse the `flags` that are set, unless a Gaussian process predicts sample by sample."""
    for name, value in flags.items():
        asked = value is not None and value is not False
        if asked and (per_group or not isinstance(model, LocalizedGP)):
            text = f"--{name} is for single samples, and for the localized Gaussian process."
            raise InputError(text)


def _health(model: Any, dataset: xr.Dataset) -> dict[str, Any]:
    health = model.view_health(dataset).to_pandas()
    columns = {f"health_{view}": values.to_numpy() for view, values in health.items()}
    # The outlier score needs self-similarities, which precomputed kernels in a file lack.
    if not model.layout_.precomputed:
        columns["outlier"] = model.outlier_score(dataset).to_numpy()
    return columns


def _explanation(model: Any, dataset: xr.Dataset) -> dict[str, Any]:
    found, columns = model.explain(dataset), dict[str, Any]()
    each = {"": found}
    for dim in found["score"].dims[1:]:
        named = has_tags(model) or hasattr(model, "target_names_")
        names = found[dim].to_numpy() if named else found[dim].to_numpy() + 1
        each = {f"_{name}": found.isel({dim: at}) for at, name in enumerate(names)}
    for suffix, one in each.items():
        if is_classifier(model):
            columns[f"score{suffix}"] = one["score"].to_numpy()
        columns[f"intercept{suffix}"] = one["intercept"].to_numpy()
        for view, values in one["contribution"].to_pandas().items():
            columns[f"contribution_{view}{suffix}"] = values.to_numpy()
    for rank, ids in found["neighbour"].to_pandas().items():
        columns[f"neighbour_{rank}"] = ids.convert_dtypes().array
    return columns


def _covering(model: Any, coverage: float | None) -> Callable[[Batch], dict[str, Any]]:
    """A function that gives the columns of a batch's sets or intervals."""
    if coverage is None:
        return lambda batch: {}
    require_coverage(coverage)
    if is_classifier(model):
        least = least_probabilities(model, coverage)
        return lambda batch: _sets(model, batch.values >= least)
    return lambda batch: _intervals(model, batch.values, half_widths(model, coverage, batch.std))


def coverage_limits(model: Any, coverage: float | None) -> Any:
    """What the sets or intervals of this coverage depend on, which `conformalize` changes."""
    if coverage is None or not isinstance(model, LocalizedGP):
        return None
    if is_classifier(model):
        return least_probabilities(model, coverage)
    return half_widths(
        model, coverage, np.ones((1, 1)) if method_of(model).has_deviations else None
    )


def _sets(model: Any, members: Array) -> dict[str, Array]:
    return {"set": _listed(model, members), "set_size": members.sum(axis=1)}


def _listed(model: Any, members: Array) -> Array:
    names = model.classes_.astype(str)
    return np.array([";".join(names[row]) for row in members])


def _intervals(model: Any, means: Array, half: Array) -> dict[str, Array]:
    return _by_target(model, {"lower": means - half, "upper": means + half})


def _classes(model: Any, batch: Batch, top_k: int, thresholds: Array | None) -> dict[str, Array]:
    order, columns = np.argsort(-batch.values, axis=1, kind="stable")[:, :top_k], {}
    figure = "score" if batch.probability is None else "probability"
    for place, chosen in enumerate(order.T, 1):
        suffix = f"_{place}" * (place > 1)
        columns[f"prediction{suffix}"] = model.classes_[chosen]
        columns[f"{figure}{suffix}"] = batch.values[np.arange(len(chosen)), chosen]
    if thresholds is not None:
        columns |= _by_name("is", model, (batch.values >= thresholds).astype(int))
    return columns


def _tags(model: Any, batch: Batch, thresholds: Array | None) -> dict[str, Array]:
    flags = batch.values > 0.5 if thresholds is None else batch.values >= thresholds
    columns = {"prediction": _listed(model, flags)}
    columns |= _by_name("probability", model, batch.values)
    return columns | _by_name("prediction", model, flags.astype(int))


def _by_name(prefix: str, model: Any, values: Array) -> dict[str, Array]:
    return {f"{prefix}_{name}": values[:, at] for at, name in enumerate(model.classes_)}


def _targets(model: Any, batch: Batch) -> dict[str, Array]:
    spread = {} if batch.std is None else {"std": batch.std}
    return _by_target(model, {"prediction": batch.values} | spread)


def _by_target(model: Any, figures: dict[str, Array]) -> dict[str, Array]:
    """Several targets go by name, or by number if they have no distinct names."""
    count = next(iter(figures.values())).shape[1]
    names = getattr(model, "target_names_", [])
    targets = names if len(set(names)) == count else range(1, count + 1)
    return {
        f"{figure}_{target}" if count > 1 else figure: values[:, at]
        for at, target in enumerate(targets)
        for figure, values in figures.items()
    }
