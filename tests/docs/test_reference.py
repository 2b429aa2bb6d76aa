import inspect
import re
import runpy
from pathlib import Path

import pytest

from lmkl_dask.runs.methods import METHOD_NAMES, estimator_class

DOCS = Path(__file__).parents[2] / "docs"


def test_the_reference_matches_the_code():
    made = runpy.run_path(DOCS / "make_reference.py")["reference"]()
    stored = (DOCS / "reference.md").read_text(encoding="utf-8")
    assert stored.splitlines() == made.splitlines(), "Run `make reference`."


@pytest.mark.parametrize("method", METHOD_NAMES)
def test_every_parameter_is_explained(method):
    """A regressor may leave its parameters to its classifier's docstring, or the reverse."""
    pair = [estimator_class(method, task) for task in ("classification", "regression")]
    text = "\n".join(cls.__doc__ for cls in pair)
    explained = {*re.findall(r"`(\w+)`", text), *re.findall(r"^(\w+) : ", text, re.MULTILINE)}
    assert {name for cls in pair for name in inspect.signature(cls).parameters} <= explained


def test_the_reference_has_every_parameter_of_the_gaussian_process():
    text = (DOCS / "reference.md").read_text(encoding="utf-8").split("## The classical methods")[0]
    listed = re.findall(r"^(?:\| )?`(\w+)`", text, re.MULTILINE)
    cls = estimator_class("localized_gp", "classification")
    assert listed[0] == "class_weight" and set(inspect.signature(cls).parameters) <= set(listed)
