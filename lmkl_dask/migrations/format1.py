"""Reads format 1, which stored a model as its classes' names and attributes.

This is the only file that knows those names. It maps them to the kinds and fields of format
2, whose reader does the rest.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.migrations.format2 import make, upgraded
from lmkl_dask.storage.schema import (
    KINDS,
    Encoder,
    Stored,
    build,
    decode,
    digest,
    fields_of,
    hash_array,
    user_class,
)

_KINDS = {
    "ExpansionPredictor": "predictor",
    "GatedPredictor": "gated_predictor",
    "GatingFeatures": "gating_features",
    "InputLayout": "input_layout",
    "KernelExpansion": "expansion",
    "Layer": "layer",
    "Plan": "plan",
    "PoweredPredictor": "powered_predictor",
    "ProductPredictor": "product_predictor",
    "Reference": "reference",
    "Regions": "regions",
    "RelevancePredictor": "relevance_predictor",
    "Reliability": "typicality",
    "SpectralMap": "spectral_map",
    "_View": "reference_view",
}
"""Classes whose attributes are today's fields, but for `_FIELDS`."""
_FIELDS = {
    "at": "layer",
    "history_": "losses",
    "kernel_names_": "layer_names",
    "n_features_in_": "n_features",
    "feature_names_in_": "feature_names",
    "parameters": "slopes",
    "position": "view",
    "spectral": "spectral_map",
    "weight_values_": "weights",
}
_PARTS_OF_A_MODEL = "Absence Describer LocalizedKernel Posterior Summary Targets Weights".split()  # noqa: SIM905


def read_estimator(node: Any, get: Callable[[str], Array]) -> Any:
    return decode(node, get, _read_object)


def setting_digest(value: Any) -> str:
    """The fingerprint that a run of format 1 gave a setting. It differs only for kernel objects."""
    return digest(value, _Format1Encoder(hash_array, repr))


class _Format1Encoder(Encoder):
    def record(self, value: Stored, path: str) -> Any:
        prefix = "" if type(value).__module__.startswith("lmkl_dask.") else "user:"
        state = {name: self.encode(item) for name, item in vars(value).items()}
        return {"class": prefix + type(value).__name__, "state": state}


def _read_object(node: dict[str, Any], read: Callable[[Any], Any]) -> Any:
    name = node["class"]
    state = {key: read(item) for key, item in node["state"].items()}
    if name in _PARTS_OF_A_MODEL:
        return SimpleNamespace(**state)
    if name == "Model":
        return _model(SimpleNamespace(**state))
    if name == "Scaling":
        return make("scaling", name=state["name"], steps=[_step(*one) for one in state["steps"]])
    if name in _KINDS:
        return make(_KINDS[name], **{_FIELDS.get(key, key): item for key, item in state.items()})
    # An estimator or a kernel. Their classes' names and parameters are public, and so are kept.
    if name.startswith("user:"):
        cls = user_class(None, name.removeprefix("user:"))
    else:
        (cls,) = [known for known in KINDS.values() if known.__name__ == name]
    names = {key: _FIELDS.get(key, key[:-1]) for key in state if key.endswith("_")}
    fields = {new: state.pop(key) for key, new in names.items() if new in fields_of(cls)}
    return build(cls, fields, state)


def _step(operation: str, arrays: list[Array]) -> Any:
    names = ("directions", "amounts") if operation == "damp" else ("values",)
    return make("scaling_step", operation=operation, **dict(zip(names, arrays, strict=False)))


def _model(old: Any) -> Any:
    kernel, targets = old.posterior.kernel, old.targets
    parts = {"layers": kernel.describer.layers, "reference": kernel.describer.reference}
    likelihood = make(
        "probit" if old.probit else "classes" if targets.classification else "regression",
        mean=targets.prior,
        variance=targets.prior_variance,
        centre=targets.centre,
        scale=targets.scale,
        weight_unit=targets.unit,
    )
    # Format 1 solved anew for samples that lack views, and kept the groups of a small set for it.
    return upgraded(
        old.summary,
        SimpleNamespace(failure_rate=0.0, adapt=True) if old.absence else None,
        old.observed[-1] if old.observed else None,
        kernel=make("localized_kernel", weights=_weights(kernel), **parts),
        likelihood=likelihood,
        posterior=_posterior(old),
        plan=old.plan,
    )


def _weights(kernel: Any) -> Any:
    old, values = kernel.weights, kernel.weights.values

    def part(kind: str, *same: str, **fields: Any) -> Any:
        return make(kind, **{name: values[name] for name in same}, **fields)

    terms = [
        part("missing_term", scale=values["gap_scale"], noise=values["gap_noise"]),
        part("view_term", log_weight=values["view"]),
    ]
    if typicality := kernel.describer.reliability:
        names = ("bin_trust", "bin_noise", "agreement_trust", "agreement_noise")
        terms.insert(1, part("reliability_term", *names, typicality=typicality))
    layers = {"exponential": old.exponential, "joint": old.joint, "view_shares": old.follows}
    return make(
        "weights",
        structure=part("structure", intercept=old.intercept, **layers),
        clusters=part("cluster_weights", "alpha", regions=kernel.describer.regions),
        levels=part("levels", "log_noise", "balance", log_scale=values["scale"]),
        widths=part("widths", "log_power", "shared_log_power"),
        calibration=part("calibration", "bias", "log_temperature"),
        terms=terms,
    )


def _posterior(model: Any) -> Any:
    old = model.posterior
    names = ("features", "gates", "coefficients", "tile_size", "jitter")
    fields = {name: getattr(old, name) for name in names}
    # Only the Cholesky solver stored the noise of its basis.
    usual = np.full(len(old.gates), np.exp(old.kernel.weights.values["log_noise"]))
    if old.site_noise is None:
        return make("landmark_posterior", noise=usual, factor=old.landmark_factor, **fields)
    if model.probit:
        return make("probit_posterior", noise=usual, site_noise=old.site_noise, **fields)
    fields |= {"fingerprints": old.fingerprints, "remake_factor": model.remake_factor}
    return make("cholesky_posterior", noise=old.site_noise[:, 0], **fields)
