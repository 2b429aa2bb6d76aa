import pickle

import pytest
from numpy.testing import assert_array_equal
from upath import UPath

from lmkl_dask import load, read, train
from lmkl_dask.data.convert import convert
from lmkl_dask.data.store import replacing
from lmkl_dask.errors import InputError
from lmkl_dask.storage.files import children, copy_tree, remove, write_json
from lmkl_dask.storage.paths import resolve_path
from tests.problems import blob_dataset

OLD, NEW = blob_dataset(12), blob_dataset(9, 100)


def test_no_character_of_a_path_is_a_wildcard(place):
    base = resolve_path(place)
    names = ["set[1]", "set?", "set*", "**", "set1#a", "set%31", "set 1", "set{1}", "set+1", "sét"]
    for neighbour in ("set1/a", "set1.json", "set[1]x/a"):
        write_json(base / neighbour, 0)
    before = base.fs.find(base.path)
    for name in names:
        write_json(tree := resolve_path(f"{place}/{name}") / "deep" / name, name)
        copy_tree(base / name, base / "copy")
        assert (base / "copy/deep" / name).read_bytes() == tree.read_bytes()
        assert name in [child.name for child in children(base)]
        for path in (tree, base / name, base / "copy", base / f"{name}.json"):
            remove(path)
        assert base.fs.find(base.path) == before


@pytest.mark.slow
def test_overwriting_changes_nothing_but_the_store(proxy):
    convert(OLD, neighbour := f"s3://{proxy.bucket}/set1.zarr")
    proxy.written.clear()
    for data in (OLD, NEW):
        convert(data, store := f"s3://{proxy.bucket}/set[1].zarr", "overwrite")
    assert {key.split("/")[2] for key in proxy.written} == {"set[1].zarr"}
    assert_array_equal(read(neighbour)["a"], OLD["a"])
    assert_array_equal(read(store)["a"], NEW["a"])


def test_roots_and_paths_that_would_be_cut_are_refused(proxy):
    write_json(kept := resolve_path(f"s3://{proxy.bucket}/a"), 0)
    for root in (f"s3://{proxy.bucket}", f"s3://{proxy.bucket}/", f"s3://{proxy.bucket}/a/.."):
        with pytest.raises(InputError, match="whole disk or bucket"):
            remove(resolve_path(root))
        with pytest.raises(InputError, match="whole disk or bucket"):
            convert(NEW, root, "overwrite")
    for tail in ("?versionId=1", "::b"):
        with pytest.raises(InputError, match="Cannot use"):
            convert(NEW, f"{kept}{tail}", "overwrite")
    assert proxy.direct.find(proxy.bucket) == [kept.path]


@pytest.mark.parametrize("step", ["write_manifest", "copy_tree", "write_json"])
def test_an_overwrite_that_is_cut_short_leaves_a_whole_store(tmp_path, monkeypatch, step):
    def stop(*_, **__):
        raise KeyboardInterrupt

    convert(OLD, store := tmp_path / "data.zarr")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(replacing, step, stop)
        convert(NEW, store, "overwrite")
    expected = OLD if step == "write_manifest" else NEW
    assert_array_equal(read(store)["a"], expected["a"])
    assert convert(blob_dataset(3, 200), store, "append")["samples"] == len(expected["a"]) + 3
    assert not (store / ".next").exists()


@pytest.mark.slow
def test_options_travel_with_a_path_and_are_never_stored(proxy):
    """The endpoint of the environment is the proxy, which must see nothing."""
    own = {"endpoint_url": proxy.direct_url, "key": "own-key", "secret": "own-secret"}
    base = UPath(f"s3://{proxy.bucket}", **own)
    convert(data := blob_dataset(60), base / "data.zarr")
    model = train(base / "data.zarr", base / "run", keep_factor=True, max_iter=1, tol=1)
    assert_array_equal(load(base / "run").predict_proba(data), model.predict_proba(data))
    assert pickle.loads(pickle.dumps(resolve_path(base / "run"))).exists()
    assert not proxy.counts
    stored = proxy.direct.cat(proxy.direct.find(proxy.bucket)).values()
    for content in (*stored, pickle.dumps(model)):
        assert b"own-secret" not in content
