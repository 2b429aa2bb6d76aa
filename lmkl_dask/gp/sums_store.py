"""A checkpoint of the landmark solver's running sums: one zip file, written a tile at a time."""

import json
import time
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
from upath import UPath

from lmkl_dask.execution.graph import Ref
from lmkl_dask.execution.session import Session
from lmkl_dask.storage.files import writing
from lmkl_dask.storage.formats import stamp

LEAST_SECONDS = 5.0
_WORK_PER_WRITE = 25
"""The pass runs this many times as long as the last checkpoint took before it writes another."""
_HEAD = "head.json"

Totals = dict[Any, Ref]


class SumsStore:
    """`fingerprint` covers all that the sums depend on."""

    def __init__(self, session: Session, path: UPath, fingerprint: str) -> None:
        self._session, self._path = session, path
        self._identity = stamp("sums") | {"fingerprint": fingerprint}
        self._due = time.monotonic() + LEAST_SECONDS

    def restore(self) -> tuple[int, Totals]:
        """How many waves were summed, and their sums. A damaged or foreign file holds none."""
        totals: Totals = {}
        try:
            with self._path.open("rb") as file, ZipFile(file) as archive:
                head = json.loads(archive.read(_HEAD))
                if head["identity"] != self._identity:
                    return 0, {}
                for number, at in enumerate(head["places"]):
                    with archive.open(f"{number}.npy") as member:
                        (totals[tuple(at)],) = self._session.share([np.load(member)])
        except (FileNotFoundError, BadZipFile, KeyError, ValueError):
            return 0, {}
        self._session.progress.say(f"{head['waves']} parts of the sums are already made")
        return head["waves"], totals

    def offer(self, waves: int, totals: Totals) -> None:
        if (start := time.monotonic()) < self._due:
            return
        head: dict[str, Any] = {"identity": self._identity, "waves": waves, "places": list(totals)}
        with writing(self._path) as draft, ZipFile(draft, "w") as archive:
            archive.writestr(_HEAD, json.dumps(head))
            for number, tile in enumerate(totals.values()):
                with archive.open(f"{number}.npy", "w") as member:
                    np.save(member, *self._session.fetch([tile]))
        now = time.monotonic()
        self._due = now + max(_WORK_PER_WRITE * (now - start), LEAST_SECONDS)
