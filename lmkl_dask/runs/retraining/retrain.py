"""One retraining: train a candidate beside the current model, judge it, and perhaps promote it."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import numpy as np
import xarray as xr

from lmkl_dask.data.checks import Scan
from lmkl_dask.data.dataset import has_own_ids
from lmkl_dask.data.reading import some
from lmkl_dask.errors import DamageError, InputError
from lmkl_dask.estimators.method import WarmStart, method_of
from lmkl_dask.execution.session import current_session
from lmkl_dask.images.records import replaced_views
from lmkl_dask.runs.folder import RunFolder
from lmkl_dask.runs.job import Job, make_job
from lmkl_dask.runs.methods import DEFAULT_METHOD
from lmkl_dask.runs.printing import night_text
from lmkl_dask.runs.record import changed_settings
from lmkl_dask.runs.retraining.answer_sheet import save_sheet
from lmkl_dask.runs.retraining.arrivals import Arrivals, read_arrivals
from lmkl_dask.runs.retraining.current import Current, read_current
from lmkl_dask.runs.retraining.drift import condition, drift, view_faults
from lmkl_dask.runs.retraining.holdout import drawn, holdout_share, read_test, shared_with
from lmkl_dask.runs.retraining.judging import Night, judge
from lmkl_dask.runs.retraining.policy import KEYS, USUAL_HOLDOUT, Policy, make_policy
from lmkl_dask.runs.retraining.roster import (
    Roster,
    enrolled,
    id_hashes,
    read_pool,
    read_roster,
    save_pool,
)
from lmkl_dask.runs.retraining.tally import Tally
from lmkl_dask.runs.retraining.versions import RetrainingFolder, Version, with_defaults
from lmkl_dask.runs.training import Fit, checked_fit, complete, working_in
from lmkl_dask.storage.paths import Location
from lmkl_dask.storage.schema import digest

_OWN_SCORE = {
    "classification": "balanced_accuracy",
    "regression": "rmse",
    "multilabel": "hamming_loss",
}
"""What tells the task of an older version, which did not record it."""


def retrain(
    data: Any,
    out: Location | None = None,
    *,
    read_options: Mapping[str, Any] | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Train a new version in the retraining folder `out`, and promote it unless it is worse.

    `settings` are as for `train`, and the keys of [retrain]. Returns the version's record, whose
    `outcome` is promoted, rejected or unchanged. See docs/operations.md.
    """
    job = make_job(data, read_options, settings, KEYS)
    policy, folder = make_policy(job.retrain or {}), RetrainingFolder(job.folder(out))
    if policy.weights == "hold":
        if job.method != DEFAULT_METHOD:
            raise InputError(f'weights = "hold" is for the method {DEFAULT_METHOD} only.')
        job = replace(job, model={"keep_factor": True} | job.model)
    with working_in(folder, job) as last_status:
        result = _retrained(job, folder, policy)
        last_status.update(outcome=result["outcome"], summary=night_text(result))
    return result


def _retrained(job: Job, folder: RetrainingFolder, policy: Policy) -> dict[str, Any]:
    samples = job.read_with_pool(str(folder.path))
    whole = checked_fit(job, samples, folder)
    policy = policy.for_task(whole.task, bool(getattr(whole.estimator, "class_weight", None)))
    laid_out = _laid_out(whole)
    served = _served(whole, folder, policy)
    night = _night(whole, laid_out, served, policy)._replace(ids=id_hashes(samples.ids))
    marks = _marks(whole, night, policy)
    version = _repeated(whole, laid_out, folder, served, marks, policy)
    version = version or _attempt(whole, folder, served, night, marks, policy)
    folder.note_removals(_removals(folder, night))
    folder.prune(policy.keep)
    current = folder.served()["version"]
    if served and version["version"] != current:
        version = version | {"reason": version["reason"] + _way_on(version, served, laid_out)}
    return with_defaults(version) | {"current_version": current, "folder": str(folder.path)}


def _way_on(version: Version, current: Current, laid_out: Any) -> str:
    """What to add to the reason of a version that had tonight's data, and is not served."""
    command = f"lmkl versions FOLDER --use {version['version']}"
    if replaced := _replaced(current, laid_out):
        return (
            f" The current version cannot predict from it, since the view {some(replaced)} was "
            f"replaced. Put that back, or choose this version: {command}."
        )
    is_at_hand = version["outcome"] == "unchanged" and version["kept"]
    return f" If it is right after all, make it current: {command}." * is_at_hand


def _replaced(current: Current, laid_out: Any) -> list[str]:
    if current.damage:
        return []
    return replaced_views(current.model.view_attributes_, laid_out.view_attributes_)


def _say(fit: Fit, text: str) -> None:
    current_session(fit.estimator.verbose).progress.say(text)


def _laid_out(whole: Fit) -> Any:
    laid_out = method_of(whole.estimator).laid_out(whole.dataset)
    if laid_out.layout_.precomputed:
        raise InputError("Retraining needs features: precomputed kernels cannot grow.")
    return laid_out


def _served(whole: Fit, folder: RetrainingFolder, policy: Policy) -> Current | None:
    if (version := folder.current()) is None:
        return None
    if version.get("task") != whole.task and _OWN_SCORE[whole.task] not in version["scores"]:
        raise InputError(f"{folder.path} does not hold models for {whole.task}. Use another.")
    current = read_current(run := folder.run(version["version"]), version, policy.metric)
    if current.roster is None:
        _say(whole, f"the list of samples in {run.path} is damaged, so no sample counts as new")
    if current.damage:
        _say(whole, f"{current.damage} A new one is trained from the data.")
    else:
        current.model.verbose = whole.estimator.verbose
    return current


def _night(whole: Fit, laid_out: Any, current: Current | None, policy: Policy) -> Night:
    """The data with its holdout, or beside the test samples."""
    earlier, views = (current.roster, current.views) if current else (None, [])
    _require_distinct_ids(whole.dataset)
    data = enrolled(whole.dataset, whole.cells, earlier, views)
    if policy.test is None:
        share = holdout_share(policy, whole.estimator, whole.dataset.sizes["sample"])
        return Night(data.holding_out(drawn(data, whole.task, share)))
    trusted = read_test(policy.test, laid_out, whole.dataset, whole.task)
    _require_distinct_ids(trusted)
    test = enrolled(trusted, None, earlier, views)
    test = test.holding_out(np.ones(trusted.sizes["sample"], bool))
    shared = shared_with(test.roster, data.roster)
    if shared.all():
        raise InputError(
            "Every sample of the data is also a test sample, or in a group with one, so none is "
            "left to train on. Give the test samples ids and groups of their own."
        )
    if shared.any():
        _say(whole, f"{shared.sum():,} samples are left out: they or their groups are in the test")
    return Night(data.holding_out(shared), test)


def _require_distinct_ids(dataset: xr.Dataset) -> None:
    ids = dataset.get_index("sample")
    if not ids.is_unique:
        raise InputError(
            f"Retraining knows a sample by its id, and several have {some(ids[ids.duplicated()])}. "
            "Give each its own, and tie related samples together by a group."
        )


def _marks(whole: Fit, night: Night, policy: Policy) -> dict[str, Any]:
    """Fingerprints of all that a version and its verdict depend on."""
    test = night.test and night.test.roster
    return {
        "data": whole.record["data"],
        "pool": whole.record["pool"],
        "names": whole.record["names"],
        "settings": digest(whole.record["settings"]),
        "policy": _policy_mark(policy),
        "test": test and digest([test.content, test.label, test.group]),
    }


def _policy_mark(policy: Policy) -> str:
    keys = {name: value for name, value in vars(policy).items() if name != "test"}
    return digest(keys | {"keep": None})


def _repeated(
    whole: Fit,
    laid_out: Any,
    folder: RetrainingFolder,
    current: Current | None,
    marks: dict[str, Any],
    policy: Policy,
) -> Version | None:
    """The record of an unchanged night: the current version or the last candidate had all this."""
    if current is None or current.damage:
        return None
    for version in (current.version, folder.record()["versions"][-1]):
        if version == current.version and not _reads(current.model, laid_out):
            continue
        if not version["kept"] and _replaced(current, laid_out):  # no model could read the data
            continue
        if _has_marks(version, marks, policy) and _same_settings(whole, folder, version):
            reason = f"Version {version['version']}, which was {version['outcome']}, had this data."
            reason += f" {version['reason']}" * (version["outcome"] == "rejected")
            return version | {"outcome": "unchanged", "reason": reason, "drift": [], "damage": None}
    return None


def _reads(model: Any, laid_out: Any) -> bool:
    """Whether a model knows tonight's views and targets by their names and versions."""
    return (
        not replaced_views(model.view_attributes_, laid_out.view_attributes_)
        and model.layout_.feature_names == laid_out.layout_.feature_names
        and getattr(model, "target_names_", None) == getattr(laid_out, "target_names_", None)
    )


def _has_marks(version: Version, marks: dict[str, Any], policy: Policy) -> bool:
    """Older versions lack some marks, and recorded the defaults of their day."""
    if policy.tolerance is None and "damage" not in version:
        policy = replace(policy, tolerance=0.01)
    if policy.holdout == "auto" and "task" not in version:
        policy = replace(policy, holdout=USUAL_HOLDOUT)
    then = {"names": marks["names"], "pool": marks["pool"], "test": None} | version["fingerprint"]
    now = marks | {"policy": _policy_mark(policy)}
    return all(then[name] == now[name] for name in ("data", "pool", "names", "policy", "test"))


def _attempt(
    whole: Fit,
    folder: RetrainingFolder,
    current: Current | None,
    night: Night,
    marks: dict[str, Any],
    policy: Policy,
) -> Version:
    number = len(folder.record()["versions"]) + 1
    held_out = night.data.roster.held_out
    fit = _without_holdout(whole, night)
    plan, warm_start = _warm_start(fit, folder, current, night, policy)
    hold = bool(warm_start and warm_start.hold)
    start = {
        "holdout": digest(held_out),
        "hold": hold,
        "from": current and current.version["version"],
    }
    fit = replace(fit, record=fit.record | {"settings": fit.record["settings"] | start})
    if not (run := folder.run(number)).exists():
        run.write({})
    candidate = complete(fit, run, folder, plan, warm_start)
    arrivals = Arrivals.of(night.data.roster, number, _earlier_arrivals(folder, number))
    verdict = judge(candidate, current, night._replace(arrivals=arrivals), policy)
    arrivals.accusing(verdict.suspects).save(folder.path)
    night.roster.save(run.path)
    if fit.pool is not None and has_own_ids(fit.pool) and candidate.model_.pool:
        save_pool(run.path, candidate.model_.pool.ids)
    (verdict.tally or Tally(number, policy.metric)).save(run.path)
    save_sheet(run.path, verdict.sheet)
    version = {
        "version": number,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "task": whole.task,
        "samples": fit.dataset.sizes["sample"],
        "weights": "held" if hold else "learned",
        **verdict.record,
        **condition(candidate, whole.cells.present),
        "drift": [],
        "fingerprint": marks,
        "kept": True,
    }
    if current:
        fresh = current.lacks(night.data.roster)
        present = whole.cells.present
        version["drift"] = drift(current.version, version, candidate, whole.dataset, present, fresh)
        if current.has_same_views(night.as_before) is not False:
            version["drift"] += view_faults(current.model, whole.dataset, fresh)
    folder.add(version)
    return version


def _earlier_arrivals(folder: RetrainingFolder, number: int) -> Arrivals | None:
    """Where they are lost, the last version's labels count as one night's."""
    if found := read_arrivals(folder.path):
        return found
    last = read_roster(folder.run(number - 1).path) if number > 1 else None
    return None if last is None else Arrivals.of(last, number - 1)


def _removals(folder: RetrainingFolder, night: Night) -> dict[int, int]:
    """For each kept version with ids, how many of its model's samples have left the data."""
    counts = {}
    for number in (one["version"] for one in folder.record()["versions"] if one["kept"]):
        roster = read_roster(folder.run(number).path)
        if roster is not None and roster.has_ids and night.data.roster.has_ids:
            counts[number] = _count_removed(folder.run(number), roster, night)
    return counts


def _count_removed(run: RunFolder, roster: Roster, night: Night) -> int:
    held = np.append(roster.sample[~roster.held_out], read_pool(run.path))
    return int(np.isin(held, np.append(night.roster.sample, night.ids), invert=True).sum())


def _without_holdout(whole: Fit, night: Night) -> Fit:
    """The samples to judge by, and their groups, also stay out of the pool."""
    if not night.roster.held_out.any():
        return whole
    if (pool := whole.pool) is not None:
        shared = shared_with(night.roster, enrolled(pool).roster)
        pool = None if shared.all() else pool.isel(sample=~shared)
    rows = np.flatnonzero(~night.data.roster.held_out)
    cells = Scan(whole.cells.states[rows], whole.cells.hashes[rows])
    return replace(whole, dataset=whole.dataset.isel(sample=rows), cells=cells, pool=pool)


def _same_settings(fit: Fit, folder: RetrainingFolder, version: Version) -> bool:
    """Whether `version` had these settings, also if a release has added parameters since."""
    now, run = fit.record["settings"], folder.run(version["version"])
    if version["fingerprint"]["settings"] == digest(now):
        return True
    try:
        before = run.record().get("settings", {}) if run.exists() else {}
    except DamageError:
        return False
    own = {name: mark for name, mark in before.items() if name not in ("holdout", "hold", "from")}
    return not changed_settings(own, now, fit.estimator)


def _warm_start(
    fit: Fit, folder: RetrainingFolder, current: Current | None, night: Night, policy: Policy
) -> tuple[Any, WarmStart | None]:
    """A plan, where holding the weights needs its own, and what the candidate starts from."""
    if current and current.damage:
        current = None
    if current and current.has_same_views(night.as_before) is False:
        _say(fit, "the features of known samples have changed, so the weights are learned anew")
        current = None
    if policy.weights == "learn":
        return None, WarmStart(current.model) if current else None
    plan, changed = fit.method.holding(fit.dataset, current and current.model)
    if current is None:
        return plan, None
    if not changed and not _same_settings(fit, folder, current.version):
        changed = ["settings"]
    run = folder.run(current.version["version"])
    if current.roster and _count_removed(run, current.roster, night):
        changed.append("samples")  # held weights would carry the removed ones along
    if changed:
        _say(fit, f"the {' and '.join(changed)} have changed, so the weights are learned anew")
    return plan, WarmStart(current.model, hold=not changed)
