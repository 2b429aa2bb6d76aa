"""The version that is served, and the answers that it may be judged by."""

from typing import Any, NamedTuple

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.catalogue.columns import as_trained
from lmkl_dask.errors import DamageError, InputError
from lmkl_dask.runs.folder import RunFolder
from lmkl_dask.runs.loading import load
from lmkl_dask.runs.retraining.answer_sheet import AnswerSheet, joined, predicted, read_sheet
from lmkl_dask.runs.retraining.roster import Labelled, Roster, read_roster
from lmkl_dask.runs.retraining.tally import Tally, read_tally
from lmkl_dask.runs.retraining.versions import Version


class Current(NamedTuple):
    """Without a `model`, `damage` says what is wrong with it. Its tables may be lost as well."""

    version: Version
    model: Any
    roster: Roster | None
    sheet: AnswerSheet | None
    tally: Tally
    damage: str | None = None

    @property
    def views(self) -> list[str]:
        return list(self.version["missing"])

    def has_same_views(self, now: Roster) -> bool | None:
        return None if self.roster is None else self.roster.has_same_views(now)

    def lacks(self, now: Roster) -> Array:
        """Which samples are known to be new or to have another label."""
        return np.zeros(len(now.sample), bool) if self.roster is None else self.roster.lacks(now)

    def answers(self, samples: Labelled, rows: Array, everything: Roster) -> AnswerSheet | None:
        """For as many of these rows as is fair. `everything` is all that is known tonight.

        Kept answers come first. The model is asked about the rest only if it never trained on
        them, and not if their features are made in another way than it knows.
        """
        if self.roster is None:
            return self.sheet
        now, kept = samples.as_before, self.sheet
        if kept is not None:
            # With other features and another label, it is another sample under the same id.
            replaced = now.sample[self.roster.has_changed(now) & self.roster.lacks(now)]
            kept = kept.take(~np.isin(kept.sample, replaced))
            rows = rows[~kept.has(now.sample[rows])]
        unseen = everything.sample[self.roster.never_trained_on(everything)]
        rows = rows[np.isin(now.sample[rows], unseen)]
        if not len(rows) or self.has_same_views(everything) is False:
            return kept
        return joined([kept, self._asked(samples, rows)])

    def _asked(self, samples: Labelled, rows: Array) -> AnswerSheet | None:
        try:
            dataset = as_trained(samples.dataset.isel(sample=rows), self.model.view_attributes_)
            if not set(self.views) <= set(dataset.data_vars):
                return None
            return predicted(self.model, dataset[self.views], samples.roster.sample[rows])
        except InputError:  # it refuses views with other columns, or of another version
            return None


def read_current(run: RunFolder, version: Version, metric: str) -> Current:
    tally = read_tally(run.path, version["version"], metric)
    current = Current(version, None, read_roster(run.path), read_sheet(run.path), tally)
    try:
        if not run.model.exists():
            raise DamageError(f"The model {run.model} is lost.")
        return current._replace(model=load(run.model))
    except DamageError as error:
        return current._replace(damage=str(error))
