"""Which samples a version saw, under which labels, and which of them it was not trained on."""

from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from upath import UPath

from lmkl_dask.arrays import Array
from lmkl_dask.data.samples import Samples
from lmkl_dask.errors import InputError
from lmkl_dask.storage.faults import require_no_fault
from lmkl_dask.storage.files import writing

_FILE = "samples.parquet"


class Roster(NamedTuple):
    """`sample` and `label` are hashes."""

    sample: Array
    label: Array
    held_out: Array

    def trained_on(self, now: "Roster") -> Array:
        return np.isin(now.sample, self.sample[~self.held_out])

    def lacks(self, now: "Roster") -> Array:
        """Which samples are new or have another label."""
        return ~np.isin(now.sample ^ now.label, self.sample ^ self.label)

    def save(self, run: UPath) -> None:
        with writing(run / _FILE) as draft:
            pd.DataFrame(self._asdict()).to_parquet(draft, write_page_checksum=True)


def make_roster(samples: Samples, contents: Array | None, share: float) -> Roster:
    """Row numbers shift as data changes, so without ids the hashes in `contents` name samples."""
    assert samples.labels is not None
    names = _hashes(samples.ids if contents is None else contents, b"sample")
    draws = names
    if samples.groups is not None:
        grouped = pd.Series(samples.groups).replace("", None).notna().to_numpy()
        draws = np.where(grouped, _hashes(samples.groups, b"group"), names)
    columns = enumerate(samples.labels.reshape(len(names), -1).T)
    labels = np.bitwise_xor.reduce([_hashes(column, b"label%d" % at) for at, column in columns])
    return Roster(names, labels, draws < share * 2.0**64)


def read_roster(run: UPath) -> Roster:
    try:
        with (run / _FILE).open("rb") as file:
            table = pd.read_parquet(file, page_checksum_verification=True)
    except (OSError, ValueError) as error:
        require_no_fault(error, run / _FILE)
        raise InputError(
            f"{run / _FILE} is damaged: {error}. Choose another version with lmkl versions --use."
        ) from None
    return Roster(*(table[name].to_numpy() for name in Roster._fields))


def _hashes(values: Any, kind: bytes) -> Array:
    """Of each value's text, in which 3.0 is 3. They are part of the format, and never change."""
    codes, distinct = pd.factorize(pd.Series(values), use_na_sentinel=False)
    whole = (int(one) if isinstance(one, float) and one.is_integer() else one for one in distinct)
    texts = (str(one).encode(errors="surrogatepass") for one in whole)
    digests = b"".join(blake2b(text, digest_size=8, person=kind).digest() for text in texts)
    return np.frombuffer(digests, "<u8")[codes]
