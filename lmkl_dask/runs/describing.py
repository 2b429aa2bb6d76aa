"""What a fitted model says of itself, as plain JSON."""

from typing import Any

from sklearn.base import is_classifier

from lmkl_dask.estimators.localized_base import LocalizedGP


def describe_model(model: Any) -> dict[str, Any]:
    description = {
        "estimator": type(model).__name__,
        "classes": model.classes_.tolist() if is_classifier(model) else None,
        "views": {name: {"features": width} for name, width in model.layout_.widths.items()},
        "weights": model.weights_.to_series().to_dict(),
        "converged": bool(model.converged_),
        "iterations": int(model.n_iter_),
    }
    if not isinstance(model, LocalizedGP):
        return description | {
            "objective": float(model.objective_),
            "vectors": len(model.support_),
            "active_kernels": model.active_kernels_,
        }
    trust = model.cluster_weights_["trust"]
    return description | {
        "recipe": model.recipe,
        "leave_one_out": model.model_.summary.scores,
        "cluster_trust": dict(zip(description["weights"], trust.values.tolist(), strict=True)),
        "scalings": model.scalings_,
        "jitter": model.jitter_,
        "plan": model.plan_.to_dict(),
        "stage_seconds": model.stage_seconds_,
    }
