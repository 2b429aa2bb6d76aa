import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from lmkl_dask.data.labels import group_codes
from lmkl_dask.data.names import names, places, typed

ALIKE = {
    "7": [7, 7.0, "7", "7.0", " 7 ", np.int8(7), np.float32(7), Decimal("7.00"), b"7"],
    "0": [0, -0.0, "0.0"],
    "0.1": [0.1, np.float32(0.1), "0.1"],
    "10000000000000000000000": [10**22, 1e22, "1e+22"],
    "9007199254740993": [2**53 + 1, np.uint64(2**53 + 1)],
    "True": [True, np.True_, "True"],
    "café": ["café", "cafe\u0301"],
    "2020Q1": [pd.Period("2020Q1"), "2020Q1"],
    "2020-01-02": [
        datetime.date(2020, 1, 2),
        pd.Timestamp("2020-01-02"),
        np.datetime64("2020-01-02T00:00"),
        "2020-01-02 00:00:00.000",
    ],
    "007": ["007"],
    "1e5": ["1e5"],
    "NA": ["NA"],
    None: [None, np.nan, pd.NA, pd.NaT, "", " "],
}


@pytest.mark.parametrize("name", ALIKE)
def test_a_value_has_one_name_in_any_container_and_company(name):
    for value in ALIKE[name]:
        for values in ([value], pd.Series([value]), np.array([value]), [value, None, 1, "a"]):
            assert names(values)[0] == name


def test_a_value_that_lost_its_spelling_finds_the_only_one_it_can_be():
    known = ["01234", "07", "007", "1.10", "true", "8", "08"]
    given = [1234, "01234", 7, "007", 1.1, True, 8.0, "08", None, "other"]
    assert places(given, known).tolist() == [0, 0, -1, 2, 3, 4, 5, 6, -1, -1]
    assert places(["01234"], np.array([1234])).tolist() == [0]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["7.0", "-8"], np.array([7, -8])),
        (["7", None], np.array([7, np.nan])),
        ([2**53 + 1, None], np.array(["9007199254740993", None])),
        ([2**53 + 1], np.array([2**53 + 1])),
        ([2**64], np.array([str(2**64)], object)),
        (["True", False], np.array([True, False])),
        (["1.0", "1.10", "007"], np.array(["1.0", "1.10", "007"], object)),
    ],
)
def test_names_take_a_type_only_where_it_loses_nothing(values, expected):
    np.testing.assert_array_equal(typed(values), expected, strict=True)


def test_a_group_keeps_its_code_beside_a_gap():
    whole, gapped = group_codes(np.array([7, 8])), group_codes(np.array([7, np.nan, np.nan]))
    assert whole[0] == gapped[0]
    assert len({*whole, *gapped}) == 4
