"""After any series of changes, and a kill at any point of one, a store equals a plain dict."""

import os
import shutil
import threading
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from scipy import sparse

from lmkl_dask import convert, make_dataset, read, remove_samples
from lmkl_dask.catalogue import drop_views

pytestmark = pytest.mark.filterwarnings("ignore::lmkl_dask.errors.DataWarning")

VIEWS = ("a", "b", "c")
IDS = [*range(6), 2**60 + 1, "007", "größe", "p 1"]
LABELS = ([0, 1, 2], [2, 10.5], [2**60 + 1, 2], ["owl", "café"])
GROUPS = ([1, 2], [0.5, 2], ["g", "007"])


@dataclass
class Plain:
    """For each id, as text, the sample's label, group and views."""

    widths: dict = field(default_factory=dict)
    samples: dict = field(default_factory=dict)

    def put(self, batch):
        for name, sample in batch.samples.items():
            self.samples[name] = self.samples.pop(name, {}) | sample
        self.widths |= batch.widths

    def drop(self, views):
        for view in views:
            del self.widths[view]
            for sample in self.samples.values():
                sample.pop(view, None)


def text(value):
    return None if pd.isna(value) else str(value).removesuffix(".0")


def holds(dataset, plain):
    if [text(name) for name in dataset["sample"].values] != list(plain.samples):
        return False
    if {name: view.shape[1] for name, view in dataset.items()} != plain.widths:
        return False
    for key in ("label", "group"):
        found = dataset[key].values if key in dataset.coords else [None] * len(plain.samples)
        if [*map(text, found)] != [text(one.get(key)) for one in plain.samples.values()]:
            return False
    for view, width in plain.widths.items():
        rows = [one.get(view, np.full(width, np.nan)) for one in plain.samples.values()]
        if not np.array_equal(np.asarray(dataset[view].data), np.array(rows), equal_nan=True):
            return False
    return True


def some(rng, items, most=4):
    count = rng.integers(1, min(len(items), most) + 1)
    return [items[at] for at in rng.permutation(len(items))[:count]]


def cells(rng, kinds, count):
    choices = [*kinds[rng.integers(len(kinds))], *[None] * rng.integers(2)]
    return [choices[at] for at in rng.integers(len(choices), size=count)]


def features(rng, count, width):
    """In a random type and form. Returns the view, and its rows."""
    kind = rng.choice(["float32", "float64", "int16", "int64"])
    scale = {"int16": 100, "int64": 1e10}.get(kind, 1)
    rows = (scale * rng.normal(size=(count, width))).astype(kind)
    if "float" in kind and rng.random() < 0.3:
        rows[0] = np.nan
    return sparse.csr_array(rows) if rng.random() < 0.3 else rows, rows.astype(np.float64)


def batch_of(rng, ids, widths, with_cells):
    plain = Plain(widths, {text(name): {} for name in ids})
    views = {}
    for view, width in widths.items():
        views[view], rows = features(rng, len(ids), width)
        for sample, row in zip(plain.samples.values(), rows, strict=True):
            sample[view] = row
    dataset = make_dataset(views, ids=np.array(ids, object)).assign_attrs(own_ids=True)
    for key, kinds in {"label": LABELS, "group": GROUPS}.items():
        if with_cells and rng.random() < 0.6:
            values = cells(rng, kinds, len(ids))
            dataset.coords[key] = ("sample", np.array(values, object))
            for sample, value in zip(plain.samples.values(), values, strict=True):
                sample |= {} if value is None else {key: value}
    return dataset, plain


def next_change(rng, store, plain):
    """A function that changes the store, after `plain` got the same change."""
    present = [name for name in IDS if text(name) in plain.samples]
    absent = [name for name in IDS if text(name) not in plain.samples]
    further = [view for view in VIEWS if view not in plain.widths]
    possible = {
        "append": absent,
        "update": True,
        "labels": present,
        "remove": present[1:],
        "add_views": present and further,
        "replace_views": present,
        "drop": len(plain.widths) > 1,
    }
    mode = rng.choice([mode for mode, can in possible.items() if can])
    if mode == "remove":
        ids = some(rng, present[1:], 2)
        for name in ids:
            del plain.samples[text(name)]
        return lambda: remove_samples(store, ids)
    if mode == "drop":
        views = some(rng, list(plain.widths)[1:])
        plain.drop(views)
        return lambda: drop_views(store, views)
    if mode == "labels":
        ids = some(rng, present)
        labels = [LABELS[rng.integers(len(LABELS))][0], *cells(rng, LABELS, len(ids) - 1)]
        for name, label in zip(ids, labels, strict=True):
            plain.samples[text(name)] |= {} if label is None else {"label": label}
        data = pd.DataFrame({"id": ids, "label": labels}, dtype=object)
    elif mode in ("append", "update"):
        widths = {view: plain.widths.get(view, 2) for view in some(rng, VIEWS)}
        data, batch = batch_of(rng, some(rng, absent if mode == "append" else IDS), widths, True)
        plain.put(batch)
    else:
        views = some(rng, further if mode == "add_views" else list(plain.widths))
        widths = {view: int(rng.integers(1, 4)) for view in views}
        data, batch = batch_of(rng, some(rng, present, 10), widths, False)
        plain.drop(set(views) & set(plain.widths))
        plain.widths |= widths
        for name, sample in batch.samples.items():
            plain.samples[name] |= sample
    return lambda: convert(data, store, str(mode))


@contextmanager
def kills(store):
    """Copies of the store as a kill would leave it, before each step that changes its files."""
    copies = []
    turn = threading.RLock()

    def after_a_copy(step):
        def watched(*args, **kwargs):
            with turn:
                copies.append(store.with_name(f"killed{len(copies)}.zarr"))
                shutil.copytree(store, copies[-1], ignore=shutil.ignore_patterns("*.partial"))
                return step(*args, **kwargs)

        return watched

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "unlink", "rmdir"):
            patch.setattr(os, name, after_a_copy(getattr(os, name)))
        yield copies


def live_through(seed, store, steps):
    """Returns how many changes a kill undid, and how many it did not."""
    rng = np.random.default_rng(seed)
    plain = Plain()
    outcomes = [0, 0]
    for _ in range(steps):
        before = deepcopy(plain)
        change = next_change(rng, store, plain)
        if not before.samples or rng.random() < 0.6:
            assert change()["samples"] == len(plain.samples)
            assert holds(read(store), plain)
            continue
        with kills(store) as copies:
            change()
        shutil.rmtree(store)
        copies.pop(rng.integers(len(copies))).rename(store)
        for copy in copies:
            shutil.rmtree(copy)
        is_done = holds(read(store), plain)
        plain = plain if is_done else before
        assert holds(read(store), plain)
        outcomes[is_done] += 1
    return outcomes


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2))])
def test_a_store_equals_a_dict_that_got_the_same_changes(seed, tmp_path):
    undone, done = live_through(seed, tmp_path / "data.zarr", 30)
    assert undone and done


def test_a_kill_at_any_step_leaves_the_old_state_or_the_new(tmp_path):
    """The update widens a view, adds one, and changes the type of ids and labels."""
    store = tmp_path / "data.zarr"
    convert(make_dataset({"a": np.eye(3, dtype=np.float32)}, [0, 1, 1], ids=[1, 2, 3]), store)
    views = {"a": np.full((2, 3), 0.1), "b": sparse.csr_array(np.eye(2))}
    old = read(store).compute()
    with kills(store) as copies:
        convert(make_dataset(views, [0.5, 2], ids=["3", "x"]), store, "update")
    new = read(store)
    sizes = []
    for copy in copies:
        found = read(copy)
        expected = old if found.sizes["sample"] == 3 else new
        assert list(found) == list(expected)
        for name in ("sample", "label", *expected):
            assert_array_equal(np.asarray(found[name].data), np.asarray(expected[name].data))
        sizes.append(found.sizes["sample"])
    assert sizes == sorted(sizes) and set(sizes) == {3, 4}

    # The next change clears away what a kill left, just before the commit and just after.
    for copy in copies[sizes.index(4) - 1 : sizes.index(4) + 1]:
        remove_samples(copy, [1])
        assert (copy / "b_data").exists() == ("b" in read(copy))
        assert len([file for file in (copy / "a").rglob("*") if file.is_file()]) == 2
        if "b" not in read(copy):
            assert_array_equal(xr.open_zarr(copy, consolidated=False)["a"], old["a"])
