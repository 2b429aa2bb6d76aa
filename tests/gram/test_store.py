import numpy as np
import pytest
import xarray as xr
from scipy.spatial.distance import cdist

from lmkl_dask import read_gram
from lmkl_dask.errors import InputError
from lmkl_dask.kernels import Gaussian
from tests.problems import blobs, classifier


def fit(path, seed=0, width=3):
    views, labels = blobs(50, seed=seed)
    model = classifier(recipe="paper", kernels=Gaussian(width), store=path, tile_size=20, tol=1)
    gram = [np.exp(-cdist(view, view, "sqeuclidean") / width**2) for view in views.values()]
    return model.fit(views, labels), np.stack(gram)


def chunks(path):
    return sorted(file for file in (path / "gram" / "c").rglob("*") if file.is_file())


def test_the_store_has_lower_tiles_and_reads_as_symmetric(tmp_path, session):
    expected = fit(tmp_path / "gram.zarr")[1]
    np.testing.assert_allclose(read_gram(tmp_path / "gram.zarr"), expected, atol=1e-12)
    plain = xr.open_zarr(tmp_path / "gram.zarr", consolidated=False)["gram"]
    assert plain.dims == ("view", "sample", "other") and list(plain["view"]) == ["a", "b"]
    assert plain[0, 0, 49].isnull() and plain[0, 49, 0].notnull()


def test_tiles_are_reused_only_for_the_same_data_and_kernel(tmp_path):
    path = tmp_path / "gram.zarr"
    fit(path)
    written = [file.stat().st_mtime_ns for file in chunks(path)]
    fit(path)
    assert [file.stat().st_mtime_ns for file in chunks(path)] == written
    for change in ({"seed": 1}, {"seed": 1, "width": 2}):
        expected = fit(path, **change)[1]
        np.testing.assert_allclose(read_gram(path), expected, atol=1e-12)


@pytest.mark.parametrize("damage", [lambda f: f.unlink(), lambda f: f.write_bytes(b"\1" * 3204)])
def test_a_damaged_tile_is_refused_by_readers_and_remade_by_a_fit(tmp_path, damage):
    model, expected = fit(path := tmp_path / "gram.zarr")
    damage(chunks(path)[-2])
    with pytest.raises(InputError, match="damaged"):
        read_gram(path).compute()
    np.testing.assert_allclose(fit(path)[0].weights_, model.weights_)
    np.testing.assert_allclose(read_gram(path), expected, atol=1e-12)


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "thesis.txt").write_text("years of work")
    with pytest.raises(InputError, match="left as it is"):
        fit(tmp_path)
    assert (tmp_path / "thesis.txt").read_text() == "years of work"
