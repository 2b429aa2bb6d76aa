"""The parameter `class_weight`, for every classifier that has it."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.errors import unknown_name
from lmkl_dask.validation import require_choice, require_number


def class_factors(class_weight: Any, classes: Array, totals: Array) -> Array:
    """What each class's samples are multiplied by. `totals` is each class's summed weight."""
    factors = np.ones(len(classes))
    if isinstance(class_weight, Mapping):
        # The keys of a job file are text, whatever the labels are.
        labels = classes.tolist()
        places = {key: at for at, label in enumerate(labels) for key in (label, str(label))}
        for label, factor in class_weight.items():
            if (at := places.get(label, places.get(str(label)))) is None:
                raise unknown_name("class in class_weight", label, map(str, labels))
            require_number(f"The weight of class {label!r}", factor, Real, 0)
            factors[at] = factor
    elif class_weight is not None:
        require_choice("class_weight", class_weight, ["balanced"])
        np.divide(totals[totals > 0].mean(), totals, out=factors, where=totals > 0)
    return factors
