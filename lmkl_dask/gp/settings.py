"""The two recipes, and the check of every setting."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

from lmkl_dask.data.scaling import split_steps
from lmkl_dask.errors import InputError, unknown_name
from lmkl_dask.validation import parse_duration, require_choice, require_flag, require_number

USUAL_FAILURE_RATE = 0.3

RECIPES: dict[str, dict[str, Any]] = {
    "auto": {
        "n_clusters": 4,
        "scaling": "auto",
        "normalize_kernels": True,
        "joint_view": True,
        "reliability": True,
        "shrinkage": True,
        "widths": "learned",
        "noise": "learned",
        "objective": "loo",
        "center_targets": True,
        "intercept": True,
        "adapt_to_missing": True,
        "failure_rate": USUAL_FAILURE_RATE,
        "unlabelled_weight": "learned",
    },
    "paper": {
        "n_clusters": 4,
        "scaling": "none",
        "normalize_kernels": False,
        "joint_view": False,
        "reliability": False,
        "shrinkage": False,
        "widths": "fixed",
        "noise": 0.01,
        "objective": "likelihood",
        "center_targets": False,
        "intercept": False,
        "adapt_to_missing": False,
        "failure_rate": 0.0,
        "unlabelled_weight": 0.0,
    },
}

_CHOICES = {
    "clustering": ("kmeans", "spectral", "sample"),
    "widths": ("learned", "fixed", "cv"),
    "objective": ("loo", "likelihood"),
    "likelihood": ("gaussian", "probit"),
    "precision": ("auto", "int8", "float32", "float64"),
    "device": ("cpu", "cuda", "torch:cpu"),
}
_NUMBERS: dict[str, tuple[type, float, tuple[Any, ...]]] = {
    "n_clusters": (Integral, 1, ()),
    "rank": (Integral, 1, ()),
    "max_iter": (Integral, 0, ()),
    "n_landmarks": (Integral, 1, ("auto",)),
    "tile_size": (Integral, 1, ("auto", None)),
    "learn_samples": (Integral, 2, ("auto", "all")),
    "noise": (Real, 0, ("learned",)),
    "unlabelled_weight": (Real, 0, ("learned",)),
    "alpha_prior": (Real, 0, ()),
    "tol": (Real, 0, ()),
    "failure_rate": (Real, 0, ("auto",)),
}


@dataclass(frozen=True)
class Settings:
    """The estimator's parameters, with the recipe's defaults filled in."""

    n_clusters: int
    clustering: str
    soft_clusters: bool
    rank: int
    scaling: Any
    normalize_kernels: bool
    joint_view: bool
    reliability: bool
    learn_weights: bool
    shrinkage: bool
    alpha_prior: float
    widths: str
    noise: Any
    objective: str
    center_targets: bool
    intercept: bool
    adapt_to_missing: bool
    failure_rate: float
    unlabelled_weight: Any
    likelihood: str
    solver: str
    n_landmarks: Any
    learn_samples: Any
    precision: str
    memory_budget: Any
    time_budget: Any
    device: str
    store: Any
    keep_factor: bool | None
    max_iter: int
    tol: float
    tile_size: Any

    def may_round(self, is_float32: bool) -> bool:
        """Whether features are rounded to 8 bits where that is safe."""
        by_default = self.precision == "auto" and is_float32 and self.device == "cpu"
        return by_default or self.precision == "int8"


def resolve_settings(parameters: Mapping[str, Any], classification: bool) -> Settings:
    if parameters["recipe"] not in RECIPES:
        raise unknown_name("recipe", parameters["recipe"], RECIPES)
    defaults = RECIPES[parameters["recipe"]] | {"likelihood": "gaussian"}
    if not classification:
        defaults["center_targets"] = True
    values: dict[str, Any] = {}
    for field in fields(Settings):
        given = parameters.get(field.name)
        values[field.name] = defaults.get(field.name) if given is None else given
        if field.type in (bool, bool | None) and given is not None:
            require_flag(field.name, given)
    for name, choices in _CHOICES.items():
        require_choice(name, values[name], choices)
    for name, (kind, least, words) in _NUMBERS.items():
        require_number(name, values[name], kind, least, words)
    if values["failure_rate"] == "auto":
        values["failure_rate"] = defaults["failure_rate"]
    if values["failure_rate"] >= 1:
        raise InputError(f"failure_rate must be below 1, not {values['failure_rate']!r}.")
    if values["unlabelled_weight"] != "learned" and values["unlabelled_weight"] > 1:
        raise InputError(f"unlabelled_weight is at most 1, not {values['unlabelled_weight']!r}.")
    if values["time_budget"] is not None:
        parse_duration("time_budget", values["time_budget"])
    scaling = values["scaling"]
    for name in scaling.values() if isinstance(scaling, Mapping) else [scaling]:
        if name not in ("auto", "none"):
            split_steps(name)
    return Settings(**values)
