import pandas as pd
import pytest

from lmkl_dask.errors import DataWarning
from lmkl_dask.runs.tables import write_table


def test_only_what_may_be_a_formula_is_changed_and_that_is_told(tmp_path, recwarn):
    harmless = pd.DataFrame({"prediction": ["+", "-", "--", "-1", "A+", "none"]})
    write_table([harmless], tmp_path / "a.csv")
    assert pd.read_csv(tmp_path / "a.csv").equals(harmless)
    assert not recwarn.list
    with pytest.warns(DataWarning, match="'-a0' is written with an apostrophe"):
        write_table([pd.DataFrame({"sample": ["b", "-a0", "=1+1"]})], tmp_path / "a.csv")
    assert pd.read_csv(tmp_path / "a.csv")["sample"].tolist() == ["b", "'-a0", "'=1+1"]
