import struct

import dask.array as da
import h5py
import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_array_equal
from scipy import sparse

from lmkl_dask.data.readers import read
from lmkl_dask.data.sparse_view import SparseView
from lmkl_dask.data.summary import summarize
from lmkl_dask.errors import InputError

RNG = np.random.default_rng(1)
A, B = RNG.normal(size=(30, 4)), RNG.normal(size=(30, 7)).clip(0)
Y = RNG.integers(1, 4, 30)
KERNELS = np.dstack([A @ A.T, B @ B.T])


def save_v5(path, variables):
    def encode(value):
        if isinstance(value, dict):
            return {key: encode(item) for key, item in value.items()}
        if not isinstance(value, list):
            return value
        cell = np.empty((1, len(value)), object)
        for at, item in enumerate(value):
            cell[0, at] = item
        return cell

    scipy.io.savemat(path, encode(variables))


def save_v73(path, variables):
    def put(group, name, value):
        if isinstance(value, dict):
            node, kind = group.create_group(name), "struct"
            for key, item in value.items():
                put(node, key, item)
        elif isinstance(value, list):
            pool = group.file.require_group("#refs#")
            refs = [[put(pool, f"{name}{at}", item).ref] for at, item in enumerate(value)]
            node, kind = group.create_dataset(name, data=refs, dtype=h5py.ref_dtype), "cell"
        elif isinstance(value, str):
            node, kind = group.create_dataset(name, data=[[ord(c)] for c in value]), "char"
        elif sparse.issparse(value):
            node, kind, value = group.create_group(name), "double", value.tocsc()
            node.update(data=value.data, ir=value.indices, jc=value.indptr)
            node.attrs["MATLAB_sparse"] = value.shape[0]
        else:
            node, kind = group.create_dataset(name, data=np.atleast_2d(value).T * 1.0), "double"
        node.attrs["MATLAB_class"] = np.bytes_(kind)
        return node

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            put(file, name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


@pytest.fixture(params=[save_v5, save_v73])
def mat(request, tmp_path):
    def save(**variables):
        request.param(tmp_path / "data.mat", variables)
        return tmp_path / "data.mat"

    return save


def assert_views(dataset, labels=Y):
    assert len(dataset.data_vars) == 2
    for view, expected in zip(dataset.data_vars.values(), (A, B), strict=True):
        assert_array_equal(np.asarray(view.data), expected)
    assert dataset["label"].to_numpy().tolist() == list(labels)


LAYOUTS = {
    "cell of rows": {"X": [A, B], "Y": Y[:, None]},
    "cell of columns": {"data": [A.T, B.T], "truelabel": [Y, Y]},
    "variables": {"a": A, "b": B, "gnd": Y},
    "mixed orientations": {"a": A.T, "b": B, "gt": Y},
    "unusual label name": {"fea": [A, B], "species": Y[:, None]},
    "sparse": {"X": [A.T, sparse.csc_array(B.T)], "y": Y},
    "with a mask": {"a": A, "b": B, "mask": np.ones((30, 2)), "Y": Y},
    "struct": {"set": {"a": A, "b": B, "labels": Y}},
    "with extras": {"X": [A, B], "Y": Y, "k": 3.0, "names": ["ab", "cd", "ef"], "note": "hi"},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_matlab_layouts(layout, mat):
    assert_views(read(mat(**LAYOUTS[layout])))


def test_matlab_labels_as_text_and_one_hot(mat):
    words = [f"class {label}" for label in Y]
    assert_views(read(mat(X=[A, B], Y=words)), words)
    assert_views(read(mat(X=[A, B], Y=np.eye(3)[Y - 1])), Y - 1)


@pytest.mark.parametrize("tensor", [KERNELS, KERNELS.transpose(2, 0, 1)])
def test_a_tensor_of_kernels(tensor, mat):
    dataset = read(mat(KH=tensor, Y=Y))
    assert_array_equal(dataset["kernel1"], B @ B.T)
    assert dataset["kernel0"].attrs["kernel"] == "precomputed"


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"X": [A, B], "one": Y, "two": Y[::-1]}, "one, two.*--label"),
        ({"X": [A, B], "truelabel": [Y, Y[::-1]]}, "in truelabel1, but"),
        ({"X": [A @ A.T, B], "Y": Y}, "--precomputed"),
        ({"X": RNG.normal(size=(30, 30)), "Y": Y}, "--samples-in"),
        ({"X": [A, B[:-1]], "Y": Y}, "29"),
        ({"X": [A, B], "Y": Y[:-1]}, "29"),
        ({"X": [np.c_[A, Y], np.c_[B, Y]], "Y": Y}, "repeats the labels"),
        ({"X": [np.c_[A, Y], np.c_[B, Y]]}, "same in every view"),
        ({"a": A, "T": np.eye(3)[Y - 1], "Y": Y}, "a column for each class"),
        ({"Xtrain": A, "ytrain": Y, "Xtest": A[:9], "ytest": Y[:9]}, "--part"),
    ],
)
def test_a_doubtful_matlab_file_draws_a_question(variables, message, mat):
    with pytest.raises(InputError, match=message):
        read(mat(**variables))


def save_hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update({f"views/{name}": values for name, values in arrays.items()})


SAVERS = {
    "data.npz": np.savez,
    "packed.npz": np.savez_compressed,
    "data.h5": save_hdf5,
    "data.mat": lambda path, **arrays: save_v73(path, arrays),
}


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.usefixtures("everything_is_large")
def test_large_matrices_stay_on_disk_where_the_format_allows(name, tmp_path):
    SAVERS[name](tmp_path / name, a=A.astype(">f8"), b=np.asfortranarray(B), y=Y)
    dataset = read(tmp_path / name)
    assert isinstance(dataset["a"].data, da.Array) == (name != "packed.npz")
    assert_views(dataset)


@pytest.mark.usefixtures("everything_is_large")
def test_what_must_be_in_memory_and_does_not_fit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("distributed.system.MEMORY_LIMIT", 1000)
    save_v5(tmp_path / "data.mat", {"a": A, "y": Y})
    with pytest.raises(InputError, match=r"read whole.*v7.3"):
        read(tmp_path / "data.mat")


@pytest.mark.parametrize("name", SAVERS)
def test_a_truncated_file_is_refused(name, tmp_path):
    path = tmp_path / name
    SAVERS[name](path, a=A, b=B, y=Y)
    path.write_bytes(path.read_bytes()[:1500])
    with pytest.raises(InputError, match="damaged"):
        read(path)


@pytest.mark.parametrize("name", ["a.npy", "a.npz"])
@pytest.mark.usefixtures("everything_is_large")
def test_labels_inside_a_view_on_disk_or_a_sparse_one_are_found(name, tmp_path):
    view = np.c_[B, Y * 10, A[:, 0]]
    np.save(tmp_path / "y.npy", Y)
    if name == "a.npy":
        np.save(tmp_path / name, view)
    else:
        sparse.save_npz(tmp_path / name, sparse.csr_array(view))
    with pytest.raises(InputError, match="Column '8' of a repeats the labels"):
        read(tmp_path)


def test_pickles_are_never_loaded(tmp_path):
    np.savez(tmp_path / "data.npz", a=A, y=Y.astype(object))
    with pytest.raises(InputError, match="never loaded"):
        read(tmp_path / "data.npz")


@pytest.mark.parametrize(
    ("name", "save"), [("b.mtx", scipy.io.mmwrite), ("b.npz", sparse.save_npz)]
)
def test_a_folder_of_arrays_keeps_its_sparse_view(name, save, tmp_path):
    np.save(tmp_path / "a.npy", A)
    np.save(tmp_path / "labels.npy", Y)
    save(tmp_path / name, sparse.csr_array(B.T))
    (tmp_path / "README.txt").write_text("Two views of thirty samples.")
    dataset = read(tmp_path)
    assert isinstance(dataset["b"].data, SparseView)
    assert_views(dataset)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_gaps_are_counted_marked_and_imputed(form):
    view = A.copy()
    view[0], view[1, 2], view[2, 0] = 0, np.nan, np.nan
    data = {"a": form(view), "y": Y}
    counts = summarize(read(data))["views"]["a"]
    assert (counts["missing"], counts["all_zero"], counts["some_nan"]) == (0, 1, 2)
    filled = np.asarray(read(data, missing_value=0, impute=True)["a"].data)
    assert np.isnan(filled[0]).all()
    assert filled[1, 2] == pytest.approx(A[2:, 2].mean())
    assert_array_equal(filled[3:], A[3:])


def test_a_matlab_object_beside_the_views_is_left_unused(tmp_path):
    def element(kind, body):
        return struct.pack("<II", kind, len(body)) + body + bytes(-len(body) % 8)

    # An object is a variable of class 17 without dimensions: three names, then its handle.
    handle = element(6, struct.pack("<II", 13, 0)) + element(5, struct.pack("<ii", 1, 1))
    handle = element(14, handle + element(1, b"") + element(6, bytes(4)))
    save_v5(tmp_path / "data.mat", {"a": A, "b": B, "y": Y})
    with (tmp_path / "data.mat").open("ab") as file:
        for kind in (b"string", b"table"):
            names = b"".join(element(1, word) for word in (b"my_" + kind, b"MCOS", kind))
            file.write(element(14, element(6, struct.pack("<II", 17, 0)) + names + handle))
    dataset = read(tmp_path / "data.mat")
    assert_views(dataset)
    assert ["MATLAB object" in line for line in dataset.attrs["unused"]] == [True, True]
