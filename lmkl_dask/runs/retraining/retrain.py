"""One retraining: train a candidate beside the current model, judge it, and perhaps promote it."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from datetime import UTC, datetime
from typing import Any

import numpy as np

from lmkl_dask.catalogue.columns import content_hashes
from lmkl_dask.data.checks import Scan
from lmkl_dask.data.dataset import has_own_ids
from lmkl_dask.data.samples import Samples
from lmkl_dask.errors import DamageError, InputError
from lmkl_dask.estimators.method import WarmStart, method_of
from lmkl_dask.execution.session import current_session
from lmkl_dask.runs.job import make_job
from lmkl_dask.runs.loading import load
from lmkl_dask.runs.methods import DEFAULT_METHOD
from lmkl_dask.runs.record import changed_settings
from lmkl_dask.runs.retraining.drift import condition, drift, view_faults
from lmkl_dask.runs.retraining.judging import FEWEST_TO_JUDGE, Current, judge
from lmkl_dask.runs.retraining.policy import KEYS, Policy, make_policy
from lmkl_dask.runs.retraining.roster import Roster, make_roster, read_roster
from lmkl_dask.runs.retraining.tally import Tally, read_tally
from lmkl_dask.runs.retraining.versions import RetrainingFolder, Version
from lmkl_dask.runs.training import Fit, checked_fit, complete, working_in
from lmkl_dask.storage.paths import Location
from lmkl_dask.storage.schema import digest

_OWN_SCORE = {
    "classification": "balanced_accuracy",
    "regression": "rmse",
    "multilabel": "hamming_loss",
}
"""What tells a version's task."""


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
    with working_in(folder, job):
        whole = checked_fit(job, job.read(str(folder.path)), folder)
        version = _attempt(whole, folder, policy.for_task(whole.task))
        folder.prune(policy.keep)
        current = folder.current()
    assert current is not None
    return version | {"current_version": current["version"], "folder": str(folder.path)}


def _attempt(whole: Fit, folder: RetrainingFolder, policy: Policy) -> Version:
    marks = {"data": whole.record["data"], "settings": digest(whole.record["settings"])}
    marks["policy"] = _policy_mark(policy)
    earlier, last = folder.record()["versions"], folder.current()
    roster = _roster(whole, policy)
    current = _current(whole, folder, last, roster, policy) if last else None
    for version in [last, *earlier[-1:]] if last and current and not current.damage else []:
        if _is_same_night(whole, folder, policy, version):
            reason = f"Version {version['version']}, which was {version['outcome']}, had this data."
            return version | {"outcome": "unchanged", "reason": reason, "drift": [], "damage": None}
    number, fit = len(earlier) + 1, _without_holdout(whole, roster)
    plan, warm_start = _warm_start(fit, folder, current, policy)
    hold = bool(warm_start and warm_start.hold)
    start = {"holdout": policy.holdout, "hold": hold, "from": last and last["version"]}
    fit = replace(fit, record=fit.record | {"settings": fit.record["settings"] | start})
    if not (run := folder.run(number)).exists():
        run.write({})
    candidate = complete(fit, run, folder, plan, warm_start)
    verdict, tally = judge(candidate, current, whole.dataset, roster, policy)
    roster.save(run.path)
    (tally or Tally(number, policy.metric)).save(run.path)
    version = {
        "version": number,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "samples": fit.dataset.sizes["sample"],
        "weights": "held" if hold else "learned",
        **verdict,
        **condition(candidate, whole.cells.present),
        "drift": [],
        "fingerprint": marks,
        "kept": True,
    }
    if current:
        seen = (whole.dataset, whole.cells.present, current.roster.lacks(roster))
        version["drift"] = drift(current.version, version, candidate, *seen)
        version["drift"] += view_faults(current.model, whole.dataset, seen[-1])
    folder.add(version)
    return version


def _current(
    whole: Fit, folder: RetrainingFolder, version: Version, roster: Roster, policy: Policy
) -> Current:
    if _OWN_SCORE[whole.task] not in version["scores"]:
        raise InputError(f"{folder.path} does not hold models for {whole.task}. Use another.")
    run, say = folder.run(version["version"]), current_session(whole.estimator.verbose).progress.say
    if (seen := read_roster(run.path)) is None:
        say(f"the list of samples in {run.path} is damaged, so no sample counts as new")
    tally = read_tally(run.path, version["version"], policy.metric)
    try:
        if not run.model.exists():
            raise DamageError(f"The model {run.model} is lost.")
        model = load(run.model)
    except DamageError as error:
        say(f"{error} A new one is trained from the data.")
        return Current(version, None, seen or roster, tally, str(error))
    model.verbose = whole.estimator.verbose
    return Current(version, model, seen or roster, tally)


def _policy_mark(policy: Policy) -> str:
    return digest(asdict(policy) | {"keep": None})


def _is_same_night(whole: Fit, folder: RetrainingFolder, policy: Policy, version: Version) -> bool:
    if policy.tolerance is None and "damage" not in version:  # as release 0.1 recorded its default
        policy = replace(policy, tolerance=0.01)
    marks = version["fingerprint"]
    same = (marks["data"], marks["policy"]) == (whole.record["data"], _policy_mark(policy))
    return same and _same_settings(whole, folder, version)


def _roster(whole: Fit, policy: Policy) -> Roster:
    samples = Samples.from_dataset(whole.dataset)
    if method_of(whole.estimator).laid_out(whole.dataset).layout_.precomputed:
        raise InputError("Retraining needs features: precomputed kernels cannot grow.")
    contents = None if has_own_ids(whole.dataset) else content_hashes(whole.dataset, whole.cells)
    roster = make_roster(samples, contents, policy.holdout)
    if (count := roster.held_out.sum()) < FEWEST_TO_JUDGE or roster.held_out.all():
        raise InputError(
            f"The holdout has {count} of {len(samples)} samples; judging a model needs at least "
            f"{FEWEST_TO_JUDGE}, and not all. Change holdout under [retrain], or add data."
        )
    return roster


def _without_holdout(whole: Fit, roster: Roster) -> Fit:
    rows = np.flatnonzero(~roster.held_out)
    cells = Scan(whole.cells.states[rows], whole.cells.hashes[rows])
    return replace(whole, dataset=whole.dataset.isel(sample=rows), cells=cells)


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
    fit: Fit, folder: RetrainingFolder, current: Current | None, policy: Policy
) -> tuple[Any, WarmStart | None]:
    """A plan, where holding the weights needs its own, and what the candidate starts from."""
    if current and current.damage:
        current = None
    if policy.weights == "learn":
        return None, WarmStart(current.model) if current else None
    plan, changed = method_of(fit.estimator).holding(fit.dataset, current and current.model)
    if current is None:
        return plan, None
    if not changed and not _same_settings(fit, folder, current.version):
        changed = ["settings"]
    if changed:
        text = f"the {' and '.join(changed)} have changed, so the weights are learned anew"
        current_session(fit.estimator.verbose).progress.say(text)
    return plan, WarmStart(current.model, hold=not changed)
