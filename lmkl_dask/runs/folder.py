"""A run folder: what it holds, and the record that ties it to one job on one state of the data."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tomli_w

from lmkl_dask.errors import InputError
from lmkl_dask.storage.formats import replacing, require_format, stamp
from lmkl_dask.storage.locks import locked


class RunFolder:
    def __init__(self, path: Any) -> None:
        self.path = Path(path).absolute()
        self.manifest = self.path / "run.json"
        self.job = self.path / "job.toml"
        self.gram = self.path / "gram.zarr"
        self.model = self.path / "model.zarr"
        self.metrics = self.path / "metrics.json"
        self.checkpoints = self.path / "checkpoints"

    def exists(self) -> bool:
        return self.manifest.is_file()

    def finished(self) -> bool:
        return self.model.exists()

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """For one job at a time. A folder that holds anything else is left alone."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with locked(self.path):
            if not self.exists():
                if self.path.is_file() or any(self.path.glob("[!.]*")):
                    raise InputError(f"{self.path} exists and is not a run folder. Choose another.")
                write_json(self.manifest, stamp("run"))
            self.record()
            yield

    def record(self) -> dict[str, Any]:
        """Once a job has begun: its `settings`, its `data` fingerprint and its `plan`."""
        try:
            record = json.loads(self.manifest.read_text(encoding="utf-8"))
        except (OSError, ValueError) as error:
            raise InputError(f"{self.manifest} cannot be read: {error}") from None
        require_format(record, "run", self.path)
        return record

    def begin(self, record: Mapping[str, Any], job: Mapping[str, Any]) -> None:
        with replacing(self.job) as draft:
            draft.write_text(tomli_w.dumps(job), encoding="utf-8")
        write_json(self.manifest, {**stamp("run"), **record})

    def clear(self) -> None:
        """The Gram store and image features stay: they know what they were made from."""
        if self.model.exists():
            # One rename, so that a kill cannot leave half a model.
            self.checkpoints.mkdir(exist_ok=True)
            self.model.rename(self.checkpoints / "replaced.zarr")
        self.drop_checkpoints()
        for made in (self.metrics, self.path / "report.html"):
            made.unlink(missing_ok=True)
        write_json(self.manifest, stamp("run"))

    def drop_checkpoints(self) -> None:
        shutil.rmtree(self.checkpoints, ignore_errors=True)


def write_json(path: Path, content: Any) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(content, indent=1, ensure_ascii=False), encoding="utf-8")
