"""A log of an optimizer's evaluations. SciPy's L-BFGS cannot be saved, but it can be replayed."""

import numpy as np
from upath import UPath

from lmkl_dask.arrays import Array
from lmkl_dask.errors import InputError
from lmkl_dask.storage.files import read_json, write_json
from lmkl_dask.storage.formats import stamp
from lmkl_dask.storage.state import digest


class Journal:
    """One small file per evaluation, in a folder that belongs to one problem. None keeps no log."""

    def __init__(self, folder: UPath | None) -> None:
        self._folder = folder

    def recall(self, step: int, point: Array) -> tuple[float, Array] | None:
        """The loss and gradient, if that step was logged whole and at this point."""
        try:
            entry = read_json(self._folder / f"{step}.json") if self._folder else None
        except InputError:
            return None
        if not entry or entry.pop("checksum", None) != digest(entry):
            return None
        same = np.allclose(entry["point"], point, rtol=1e-9, atol=1e-12)
        return (entry["loss"], np.array(entry["gradient"])) if same else None

    def record(self, step: int, point: Array, loss: float, gradient: Array) -> None:
        if self._folder is not None:
            values = {"point": point.tolist(), "loss": float(loss), "gradient": gradient.tolist()}
            entry = stamp("step") | values
            write_json(self._folder / f"{step}.json", entry | {"checksum": digest(entry)})
