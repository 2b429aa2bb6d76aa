"""Decides what a run of `lmkl features` has to extract into a store, and in which order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import xarray as xr
from upath import UPath

from lmkl_dask.data.store.batch import Batch
from lmkl_dask.data.store.changes import write_store
from lmkl_dask.data.store.draft import locked
from lmkl_dask.data.store.opening import open_dataset
from lmkl_dask.errors import InputError
from lmkl_dask.execution.session import Session
from lmkl_dask.images import store
from lmkl_dask.images.extractors.base import Extractor
from lmkl_dask.images.extractors.names import CLASSICAL_NOTE, make_extractors
from lmkl_dask.images.folder import Photos
from lmkl_dask.images.records import record_of, recorded_extractors
from lmkl_dask.images.vocabularies import learn
from lmkl_dask.storage.files import remove


def workshop(path: UPath) -> UPath:
    """The folder that an extraction holds as its lock. The store's own is held only to commit."""
    return path.with_name(f"{path.name}.extracting")


def default_extractors(session: Session) -> list[Extractor]:
    session.progress.say(CLASSICAL_NOTE, at_once=True)
    return make_extractors("default")


@dataclass(frozen=True)
class Extraction:
    """One run of extractors over `photos`, whose coordinates are `samples`, into a store.

    `lent` says that the `extractors` bring their vocabularies. Without any, the store's own serve.
    `begin`, `carry_on` and `redo` return the ids of the photos whose rows were written.
    """

    session: Session
    path: UPath
    photos: Photos
    samples: xr.Dataset
    extractors: list[Extractor]
    lent: bool

    def begin(self) -> set[str]:
        """Make the store."""
        extractors = self._learned(self.extractors or default_extractors(self.session))
        return self._follow(self.path, extractors, None)

    def carry_on(self, earlier: store.Contents) -> set[str]:
        """Take in what is new or changed, and then run the further extractors alone."""
        stored = recorded_extractors(earlier.views)
        if not (stored or self.extractors):
            raise InputError(f"{self.path} has no extractor left. Name one (--features).")
        further = self._further(stored, earlier)
        # One of an extractor's several views may have been dropped.
        incomplete = [
            one
            for one in stored
            if _among(one, self.extractors)
            and any(view.name not in earlier.views for view in one.views())
        ]
        written = self._follow(self.path, stored, earlier)
        if further or incomplete:
            staged = self._staged(further, incomplete)
            store.take_views(self.session, self.path, staged)
            remove(staged)
        return written

    def redo(self, same_photos: bool) -> set[str]:
        """Extract everything anew. The store keeps its features until the new ones are whole."""
        staged = self._staged(self.extractors or default_extractors(self.session), [])
        if same_photos:
            store.take_everything(self.session, self.path, staged)
        else:
            with locked(self.path):
                write_store(self.session, self.path, Batch.of(open_dataset(staged)))
        remove(staged)
        return set(self.samples["sample"].to_numpy())

    def _learned(self, extractors: list[Extractor]) -> list[Extractor]:
        if self.lent or not extractors:
            return extractors
        ids = list(self.samples["sample"].to_numpy())
        return learn(self.session, extractors, replace(self.photos, ids=ids))

    def _follow(
        self, path: UPath, extractors: list[Extractor], earlier: store.Contents | None
    ) -> set[str]:
        return store.follow(self.session, path, extractors, self.photos, self.samples, earlier)

    def _further(self, stored: list[Extractor], earlier: store.Contents) -> list[Extractor]:
        """The extractors that the store lacks. The others must be as it has them."""
        for one in self.extractors:
            twin = next((own for own in stored if own.name == one.name), None)
            if twin is None and one.name in earlier.views:
                raise InputError(f"The store has another view {one.name!r}. {_remedy([one.name])}")
            if twin is not None and not self._is_same(one, twin):
                other = "other vocabularies" if _spelled(one) == _spelled(twin) else _spelled(twin)
                raise InputError(
                    f"Extractors cannot be mixed: the store has {other}, and this run asks for "
                    f"{_spelled(one)}. {_remedy([view.name for view in twin.views()])}"
                )
        return [one for one in self.extractors if not _among(one, stored)]

    def _is_same(self, asked: Extractor, stored: Extractor) -> bool:
        if self.lent:
            return record_of(asked) == record_of(stored)
        return _spelled(asked) == _spelled(stored)

    def _staged(self, asked: list[Extractor], known: list[Extractor]) -> UPath:
        """A store beside the real one, with these extractors. A killed run continues in it."""
        path = workshop(self.path) / "staged.zarr"
        earlier = store.contents(path)
        begun = recorded_extractors(earlier.views) if earlier else []
        is_ours = (
            earlier is not None
            and all(earlier.attributes[key] == own for key, own in self.samples.attrs.items())
            and len(begun) == len(asked) + len(known)
            and all(any(self._is_same(one, own) for own in begun) for one in asked)
            and all(record_of(one) in map(record_of, begun) for one in known)
        )
        if not is_ours:
            remove(path)
            earlier = None
            begun = [*self._learned(asked), *known]
        self._follow(path, begun, earlier)
        return path


def _among(extractor: Extractor, others: Sequence[Extractor]) -> bool:
    return any(extractor.name == other.name for other in others)


def _spelled(extractor: Extractor) -> str:
    settings = (f"{key}={value}" for key, value in extractor.settings.items())
    return ":".join([extractor.kind, *settings])


def _remedy(views: list[str]) -> str:
    return (
        f"Drop the old one first (lmkl convert --out STORE --drop-views {','.join(views)}), or "
        "extract everything anew (--overwrite). Labels stay either way."
    )
