"""A run folder: what it holds, and the record that ties it to one job on one state of the data."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar

import tomli_w

from lmkl_dask.errors import InputError
from lmkl_dask.estimators.saving import is_saved
from lmkl_dask.storage.files import (
    children,
    copy_tree,
    naming_faults,
    read_json,
    remove,
    write_json,
    writing,
)
from lmkl_dask.storage.formats import require_format, stamp, write_manifest
from lmkl_dask.storage.leases import claimed
from lmkl_dask.storage.paths import Location, reaching, resolve_path


class JobFolder:
    """A folder in which one job at a time works. A file named after its kind marks it."""

    kind: ClassVar[str]

    def __init__(self, path: Location) -> None:
        self.path = resolve_path(path)
        self.manifest = self.path / f"{self.kind}.json"

    def exists(self) -> bool:
        return self.manifest.is_file()

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """A folder that holds anything else is left alone."""
        with naming_faults(self.path), reaching(self.path):
            others = [child for child in children(self.path) if child.name[0] != "."]
            if (others or self.path.is_file()) and not self.exists():
                raise InputError(
                    f"{self.path} exists and is not a {self.kind} folder. Choose another."
                )
            with claimed(self.path):
                if not self.exists():
                    self.write({})
                self.record()
                yield

    def record(self) -> dict[str, Any]:
        record = read_json(self.manifest)
        if not isinstance(record, dict):
            raise InputError(f"{self.path} is not a {self.kind} folder.")
        require_format(record, self.kind, self.path)
        return record

    def write(self, record: Mapping[str, Any]) -> None:
        write_json(self.manifest, {**record, **stamp(self.kind)}, durable=True)

    def discard(self) -> None:
        """The record is emptied first, so that what a kill leaves is not taken for work."""
        if self.exists():
            self.write({})
        for child in children(self.path):
            if child.name != self.manifest.name:
                remove(child)
        remove(self.path)


class RunFolder(JobFolder):
    """Once a job has begun, its record has `settings`, `resources`, `data` and `plan`."""

    kind = "run"

    def __init__(self, path: Location) -> None:
        super().__init__(path)
        self.job = self.path / "job.toml"
        self.gram = self.path / "gram.zarr"
        self.model = self.path / "model.zarr"
        self.features = self.path / "features.zarr"
        self.report = self.path / "report.html"
        self.metrics = self.path / "metrics.json"
        self.checkpoints = self.path / "checkpoints"

    @property
    def replacement(self) -> "RunFolder":
        """Where another job is trained, so that this one stays whole until that has finished."""
        return RunFolder(self.path / "replacement")

    def has_begun(self) -> bool:
        return self.exists() and "plan" in self.record()

    def finished(self) -> bool:
        return is_saved(self.model)

    def begin(self, record: Mapping[str, Any], job: Mapping[str, Any]) -> None:
        with writing(self.job) as draft:
            draft.write_text(tomli_w.dumps(job), encoding="utf-8")
        self.write(record)

    def clear(self) -> None:
        """The Gram store and image features stay: they know what they were made from."""
        self.write({})
        if self.model.exists():
            # Its files go with the next save. One write, so that no kill leaves half a model.
            write_manifest(self.model, "model", {})
        for made in (self.checkpoints, self.metrics, self.report):
            remove(made)

    def adopt(self, model: Any) -> None:
        """Become the finished `replacement`, whose `model` this is. A kill may repeat it."""
        new = self.replacement
        model.save(self.model)
        for store, old in ((new.gram, self.gram), (new.features, self.features)):
            if store.exists():
                remove(old)
                copy_tree(store, old)
        for file, old in ((new.job, self.job), (new.metrics, self.metrics)):
            with writing(old) as draft:
                draft.write_bytes(file.read_bytes())
        remove(self.report)
        self.drop_checkpoints()
        self.write(new.record())
        new.discard()

    def drop_checkpoints(self) -> None:
        remove(self.checkpoints)
