"""A log of an optimizer's evaluations. SciPy's L-BFGS cannot be saved, but it can be replayed."""

import json
from pathlib import Path

import numpy as np

from lmkl_dask.arrays import Array


class Journal:
    """One small file per evaluation, in a folder that belongs to one problem. None keeps no log."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        if folder is not None:
            folder.mkdir(parents=True, exist_ok=True)

    def recall(self, step: int, point: Array) -> tuple[float, Array] | None:
        """The loss and gradient, if that step was logged whole and at this point."""
        if self._folder is None:
            return None
        try:
            entry = json.loads((self._folder / f"{step}.json").read_text())
        except (FileNotFoundError, ValueError):
            return None
        same = np.allclose(entry["point"], point, rtol=1e-9, atol=1e-12)
        return (entry["loss"], np.array(entry["gradient"])) if same else None

    def record(self, step: int, point: Array, loss: float, gradient: Array) -> None:
        if self._folder is not None:
            entry = {"point": point.tolist(), "loss": loss, "gradient": gradient.tolist()}
            (self._folder / f"{step}.json").write_text(json.dumps(entry))
