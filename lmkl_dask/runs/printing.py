"""Results as text, for a terminal or a notebook."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd
from dask.utils import format_time

from lmkl_dask.runs.retraining.drift import drift_sentence
from lmkl_dask.runs.scoring.by_class import class_table

_FRACTIONS = ("accuracy", "balanced_accuracy", "coverage_90")
_MOST_CLUSTERS, _MOST_CLASSES = 12, 30
_SAMPLES = {
    "test": "test samples",
    "holdout": "held-out samples",
    "held-out predictions": "samples, each predicted without it",
}


def figures(scores: Mapping[str, Any]) -> str:
    """Such as "accuracy 98.10%, log loss 0.0712"."""
    return ", ".join(
        f"{name.replace('_', ' ')} {value:{'.2%' if name in _FRACTIONS else '.4g'}}"
        for name, value in scores.items()
        if isinstance(value, float)
    )


def class_lines(scores: Mapping[str, Any]) -> list[str]:
    """The table by class, if the scores have one."""
    if not (rows := scores.get("by_class")):
        return []
    table, remark = class_table(rows, _MOST_CLASSES)
    table.index = [name if name.isprintable() else repr(name) for name in table.index]
    return ["", table.to_string(), *([f"{remark} --json gives all."] if remark else [])]


def model_text(description: Mapping[str, Any]) -> str:
    classes, iterations = description["classes"], description["iterations"]
    state = "converged" if description["converged"] else "DID NOT CONVERGE"
    state = "stopped for time" if description.get("out_of_time") else state
    kind = "tags" if description.get("multilabel") else "classes"
    what = f"{len(classes)} {kind}" if classes else "regression"
    lines = [f"{description['estimator']}: {what}; {state} after {iterations} iterations"]
    for model, scores in description.get("leave_one_out", {}).items():
        lines.append(f"Leave-one-out, {model + ':':19}{figures(scores)}")
    if pool := description.get("unlabelled"):
        lines.append(pool["summary"])
    if "vectors" in description:
        kernels = len(description["active_kernels"])
        lines.append(f"{description['vectors']} vectors, {kernels} active kernels")
    table = pd.DataFrame({"weight": description["weights"]})
    if scores := description.get("view_scores"):
        table = (
            pd.DataFrame(scores).T.rename(columns={"loss": "lost"}).reindex(table.index).join(table)
        )
        metric = next(iter(description["leave_one_out"]["learned"])).replace("_", " ")
        lines.append(
            f"Held-out {metric} of each view alone, of the others without it, and what is lost:"
        )
    trust = pd.DataFrame(description.get("cluster_trust", {})).T
    if 1 < trust.shape[1] <= _MOST_CLUSTERS:
        table = table.join((trust / trust.sum()).add_prefix("cluster "))
    return "\n".join([*lines, table.to_string(float_format="{:.3f}".format, na_rep="")])


def status_text(status: Mapping[str, Any]) -> str:
    parts = [status["state"]]
    if status["state"] != "finished":
        count = "/".join(str(status[key]) for key in ("done", "total") if status[key] is not None)
        parts.append(f"stage {status['stage']} {count}".rstrip())
    if status["loss"] is not None and status["state"] != "finished":
        parts.append(f"loss {status['loss']:.6g}")
    if status["seconds_left"] is not None:
        parts.append(f"about {format_time(status['seconds_left'])} left")
    log = status["log"] and f"Log: {status['log']}"
    lines = [", ".join(parts), status["stalled"], status["error"], status["summary"], log]
    return "\n".join(filter(None, lines))


def night_text(result: Mapping[str, Any]) -> str:
    """What `retrain` returned, in sentences."""
    return "\n".join(_night_lines(result))


def _night_lines(result: Mapping[str, Any]) -> Iterator[str]:
    if result["outcome"] == "unchanged":
        yield f"Unchanged. {result['reason']}"
    else:
        yield f"Version {result['version']} is {result['outcome']}. {result['reason']}"
        if judged_on := result["judged_on"]:
            scores = result["scores"]
            yield f"On {scores['samples']} {_SAMPLES[judged_on]}: {figures(scores)}"
        if new := result["new_classes"]:
            yield f"New classes {new['classes']}, {new['samples']} scored. {figures(new)}".rstrip()
    yield from map(drift_sentence, result["drift"])
    yield f"Version {result['current_version']} is current in {result['folder']}"
