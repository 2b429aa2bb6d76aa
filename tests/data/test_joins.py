"""Whatever has a name, an id or an index is matched by it."""

import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from lmkl_dask import make_dataset, read
from lmkl_dask.errors import DataWarning, InputError

# Each row holds its sample's number, so any wrong pairing shows.
NUMBER = np.arange(30)
RNA = pd.DataFrame({"a": NUMBER + 0.25, "b": np.cos(NUMBER)})
METH = pd.DataFrame({"c": NUMBER + 0.5, "d": np.sin(NUMBER)})
LABEL = pd.Series(np.array(["p", "q", "r"])[NUMBER % 3], name="label")


def assert_paired(data):
    assert dict(data.sizes) == {"sample": 30, "rna_feature": 2, "meth_feature": 2}
    if "rna_feature" in data.coords:
        number = data["rna"].sel(rna_feature="a").values
        assert_array_equal(data["meth"].sel(meth_feature="c"), number + 0.25)
    else:
        number = data["rna"].values[:, 0]
        assert_array_equal(data["meth"][:, 0], number + 0.25)
    assert data["label"].values.tolist() == LABEL[number.astype(int)].tolist()


def with_leftovers(frame, rng):
    for name in rng.choice(["Unnamed: 0", "Unnamed: 0.1", "index", "X", "No."], 2, replace=False):
        if rng.random() < 0.6:
            frame.insert(0, name, NUMBER + rng.integers(2))
    return frame.reset_index(drop=True)


@pytest.mark.filterwarnings("ignore::lmkl_dask.errors.DataWarning")
@pytest.mark.parametrize("seed", range(24))
def test_files_are_joined_by_their_key_whatever_index_is_left_in_them(seed, tmp_path):
    rng = np.random.default_rng(seed)
    key = ["id", "patient_id", "PatientID", "barcode", "mrn", "subject"][seed % 6]
    ids = [1000 + 7 * NUMBER, [f"P-{n}" for n in NUMBER], NUMBER + 1][seed // 6 % 3]
    parts = {"rna": RNA, "meth": METH, "labels": LABEL.to_frame()}
    if seed % 4 == 1:
        parts["rna"] = RNA.join(parts.pop("labels"))
    for name, frame in parts.items():
        frame = frame.assign(**{key: ids}).sample(frac=1, random_state=rng)
        frame = with_leftovers(frame[rng.permutation(frame.columns)], rng)
        if rng.random() < 0.5:
            frame.to_csv(tmp_path / f"{name}.csv", index=rng.random() < 0.5)
        else:
            frame.to_parquet(tmp_path / f"{name}.parquet", index=bool(rng.random() < 0.5))
    data = read(tmp_path)
    assert_paired(data)
    assert repr(key) in data.attrs["reading"]["id"]
    assert data.attrs["reading"]["join"] == "by id"


def save(folder, **frames):
    for name, frame in frames.items():
        frame.to_csv(folder / f"{name}.csv", index=False)
    return folder


def test_a_key_without_a_telling_name_draws_a_warning_that_the_option_ends(tmp_path):
    save(tmp_path, rna=RNA.assign(mrn=NUMBER * 3, label=LABEL), meth=METH.assign(mrn=NUMBER * 3))
    with pytest.warns(DataWarning, match="ids: column 'mrn'.*--id"):
        read(tmp_path)
    with warnings.catch_warnings(action="error"):
        assert_paired(read(tmp_path, id="mrn"))


def test_two_keys_that_disagree_draw_a_question(tmp_path):
    meth = METH.assign(patient_id=NUMBER + 70)[::-1].assign(id=NUMBER)
    save(tmp_path, rna=RNA.assign(id=NUMBER, patient_id=NUMBER + 70, label=LABEL), meth=meth)
    with pytest.raises(InputError, match=r"'id' and 'patient_id' pair.*--id"):
        read(tmp_path)
    assert_paired(read(tmp_path, id="patient_id"))


def test_a_join_by_row_is_told(tmp_path):
    save(tmp_path, rna=RNA, meth=METH, labels=LABEL)
    with pytest.warns(DataWarning, match="row by row.*--id"):
        assert read(tmp_path).attrs["reading"]["join"] == "by row"
    with warnings.catch_warnings(action="error"):
        assert_paired(read(tmp_path, id="none"))


@pytest.mark.parametrize(("ours", "theirs"), [("S-{}", "S.{}"), ("{} a", "X{}.a")])
def test_ids_that_r_rewrote_are_one_sample(ours, theirs, tmp_path):
    def ids(form):
        return [form.format(n) if n % 2 else f"T{n}" for n in NUMBER]

    save(tmp_path, rna=RNA.assign(id=ids(ours), label=LABEL), meth=METH.assign(id=ids(theirs)))
    with pytest.warns(DataWarning, match=f"'{theirs.format(1)}' and '{ours.format(1)}'"):
        data = read(tmp_path)
    assert_paired(data)
    assert data["sample"].values.tolist() == ids(ours)


@pytest.mark.parametrize("options", [{}, {"samples_in": "columns"}])
def test_genes_in_rows_beside_a_clinical_table(options, tmp_path):
    ids = [f"s{n}" for n in NUMBER]
    RNA.set_axis(ids).T.to_csv(tmp_path / "rna.csv")
    METH.set_axis(ids)[::-1].to_csv(tmp_path / "meth.csv")
    save(tmp_path, clinical=pd.DataFrame({"sample": ids, "site": "x", "status": LABEL})[::-1])
    (tmp_path / "protocol.csv").write_text("a,b\n1,2\n3\n4,5\n")
    views = {"rna": "rna", "meth": "meth"}
    with warnings.catch_warnings(record=True, action="always") as caught:
        data = read(tmp_path, label="clinical/status", views=views, **options)
    assert_paired(data)
    assert any("--samples-in" in str(one.message) for one in caught) == (not options)
    assert any("protocol.csv" in line for line in data.attrs["unused"])


INDEXES = {
    "text": pd.Index([f"s{n}" for n in NUMBER]),
    "numbers": pd.Index(100 + 3 * NUMBER),
    "named": pd.Index(NUMBER, name="patient"),
    "dates": pd.date_range("2020-01-01", periods=30),
}


def with_read(views, labels):
    return read(views | {"label": labels})


def with_arrays(views, labels):
    views = {name: xr.DataArray(v.rename_axis("sample")) for name, v in views.items()}
    return make_dataset(views, xr.DataArray(labels.rename_axis("sample")))


@pytest.mark.parametrize("build", [make_dataset, with_read, with_arrays])
@pytest.mark.parametrize("index", INDEXES)
def test_frames_and_series_are_matched_by_an_index_of_any_type(index, build):
    rna, meth, labels = (
        one.set_axis(INDEXES[index]).sample(frac=1, random_state=seed)
        for seed, one in enumerate((RNA, METH, LABEL))
    )
    assert_paired(build({"rna": rna, "meth": meth}, labels))


def test_an_index_that_may_have_been_reset_is_told():
    with pytest.warns(DataWarning, match="matched to the samples by their index"):
        assert_paired(make_dataset({"rna": RNA, "meth": METH}, LABEL[::-1]))
    moved = {"rna": RNA.set_axis(NUMBER + 50), "meth": METH.set_axis(NUMBER + 50)}
    with pytest.warns(DataWarning, match="row by row"):
        assert_paired(make_dataset(moved, LABEL))
    with pytest.raises(InputError, match="shares no value"):
        make_dataset(moved, LABEL.set_axis(INDEXES["text"]))


def test_a_dict_may_hold_paths(tmp_path):
    save(tmp_path, one=RNA.assign(id=NUMBER + 5), two=METH.assign(id=NUMBER + 5)[::-1])
    labels = LABEL.set_axis(NUMBER + 5)[::-1].rename_axis("id")
    data = {"rna": tmp_path / "one.csv", "meth": str(tmp_path / "two.csv"), "label": labels}
    assert_paired(read(data))


@pytest.mark.parametrize("name", ["{view}_{part}", "{part}.{view}"])
@pytest.mark.parametrize("parts", [("tr", "te"), ("train", "val"), ("Train", "Test")])
def test_the_advice_on_parts_works(parts, name, tmp_path):
    for part, rows in zip(parts, (slice(20), slice(20, 30)), strict=True):
        for view, values in (("protein", RNA), ("matrix", METH), ("labels", NUMBER % 3)):
            path = tmp_path / (name.format(view=view, part=part) + ".csv")
            np.savetxt(path, values[rows], delimiter=",")
    with pytest.raises(InputError, match=f"--part.* to {parts[0]} or {parts[1]}"):
        read(tmp_path)
    assert_array_equal(read(tmp_path, part=parts[0], id="none")["matrix"], METH[:20])
    assert_array_equal(read(tmp_path, part=parts[1], id="none")["protein"], RNA[20:])


@pytest.mark.filterwarnings("ignore:.*(row by row|Taken as ids)")
@pytest.mark.parametrize(("width", "index"), [(12, False), (12, True), (30, True), (50, True)])
def test_what_pandas_writes_by_default_keeps_its_samples_in_rows(width, index, tmp_path):
    rows = np.random.default_rng(0).random((30, width))
    pd.DataFrame(rows).to_csv(tmp_path / "hog.csv")
    pd.Series(NUMBER % 3, name="label").to_csv(tmp_path / "labels.csv", index=index)
    data = read(tmp_path)
    assert_array_equal(data["hog"], rows)
    assert_array_equal(data["label"], NUMBER % 3)


def test_parts_of_a_survey_are_views(tmp_path):
    RNA.assign(id=NUMBER, label=LABEL).to_csv(tmp_path / "part1.csv", index=False)
    METH.assign(id=NUMBER)[::-1].to_csv(tmp_path / "part2.csv", index=False)
    assert_array_equal(read(tmp_path)["part2"], METH)
