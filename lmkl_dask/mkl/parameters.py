"""Declaring an estimator's parameters once, and checking their values."""

from dataclasses import dataclass, field
from typing import TypeVar, dataclass_transform

from lmkl_dask.estimators.parameter_docs import documented
from lmkl_dask.mkl.parameter_docs import CLASSICAL

_Class = TypeVar("_Class", bound=type)


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(field,))
def with_parameters(cls: _Class) -> _Class:
    """Writes the `__init__` that scikit-learn expects, from the class's and its bases' fields."""
    dataclass(kw_only=True, eq=False, repr=False)(cls)
    return documented(CLASSICAL)(cls)
