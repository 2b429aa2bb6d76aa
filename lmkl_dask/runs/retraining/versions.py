"""A retraining folder: a run for each version, and one file that says which is current.

Writing that file is the promotion, so a reader sees the old model or the new one.
"""

from typing import Any

from lmkl_dask.errors import InputError
from lmkl_dask.runs.folder import JobFolder, RunFolder
from lmkl_dask.storage.files import children, remove
from lmkl_dask.storage.leases import require_claim
from lmkl_dask.storage.paths import Location

Version = dict[str, Any]


class RetrainingFolder(JobFolder):
    """The record has `versions`, and `served`: those that have been current, the present last."""

    kind = "retraining"

    def record(self) -> dict[str, Any]:
        return {"versions": [], "served": []} | super().record()

    def run(self, number: int) -> RunFolder:
        return RunFolder(self.path / "versions" / str(number))

    def current(self) -> Version | None:
        record = self.record()
        return record["versions"][record["served"][-1] - 1] if record["served"] else None

    def served(self) -> Version:
        if (current := self.current()) is None:
            raise InputError(f"{self.path} has no model yet. Run lmkl retrain.")
        return current

    def current_run(self) -> RunFolder:
        return self.run(self.served()["version"])

    def add(self, version: Version) -> None:
        record = self.record()
        record["versions"].append(version)
        if version["outcome"] == "promoted":
            # No rollback leads back to a damaged version.
            sound = record["served"][: -1 if version["damage"] else None]
            record["served"] = [*sound, version["version"]]
        require_claim(self.path)
        self.write(record)

    def note_removals(self, counts: dict[int, int]) -> None:
        """By version, how many of its training samples have left the data."""
        record = self.record()
        for number, count in counts.items():
            record["versions"][number - 1]["removed"] = count
        self.write(record)

    def prune(self, keep: int) -> None:
        """Rejected and promoted versions count apart, so bad nights push out no good model."""
        record = self.record()
        entries = record["versions"]
        wanted = set(record["served"][-max(keep, 1) :])
        for outcome in ("promoted", "rejected") if keep else ():
            wanted |= set([one["version"] for one in entries if one["outcome"] == outcome][-keep:])
        for entry in entries:
            entry["kept"] = entry["kept"] and entry["version"] in wanted
        self.write(record)
        # After the record, and whatever is there: a kill may have cut the last pruning short.
        dropped = {str(entry["version"]) for entry in entries if not entry["kept"]}
        for child in children(self.path / "versions"):
            if child.name in dropped:
                remove(child)


def versions(folder: Location) -> list[Version]:
    """Oldest first, pruned ones too. docs/reference/operations.md lists the keys.

    Among them are `version`, `outcome`, `current`, `created`, `samples`, `metric`, `scores`
    (metric to value, on the holdout) and `trust` (view to share).
    """
    record = RetrainingFolder(folder).record()
    return [
        with_defaults(one) | {"current": [one["version"]] == record["served"][-1:]}
        for one in record["versions"]
    ]


def with_defaults(version: Version) -> Version:
    """With the keys that older versions did not record."""
    defaults = {"damage": None, "judged_on": "holdout", "removed": 0}
    return version | {key: version.get(key, value) for key, value in defaults.items()}


def removal_notice(version: Version) -> str | None:
    if not (count := version.get("removed")):
        return None
    return (
        f"Version {version['version']} was trained on samples that have since left the data: "
        f"{count:,}. It still holds their features, and explain can name their ids. To be rid "
        "of them, make a later version current (lmkl versions --use)."
    )


def use_version(path: Location, number: int | None) -> None:
    """Make a kept version current, also a rejected one. None goes back to the one before."""
    folder = RetrainingFolder(path)
    folder.record()
    with folder.claimed():
        record = folder.record()
        if number is None and len(record["served"]) < 2:
            raise InputError(f"No version of {folder.path} was current before this one.")
        served = record["served"][:-1] if number is None else [*record["served"], number]
        kept = [entry["version"] for entry in record["versions"] if entry["kept"]]
        if served[-1] not in kept or not folder.run(served[-1]).finished():
            raise InputError(
                f"{folder.path} has no model of version {served[-1]}; it keeps {kept}."
            )
        if record["served"][-1:] != [number]:
            folder.write(record | {"served": served})


def prune_versions(path: Location, keep: int) -> None:
    """With 0, only the current version stays."""
    if keep < 0:
        raise InputError(f"The number of versions to keep must be 0 or more, not {keep}.")
    folder = RetrainingFolder(path)
    folder.record()
    with folder.claimed():
        folder.prune(keep)
