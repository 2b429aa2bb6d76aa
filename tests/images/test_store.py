import argparse
import json
import shutil

import dask
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from lmkl_dask import convert, make_dataset, read, remove_samples
from lmkl_dask.catalogue import drop_views
from lmkl_dask.cli.features_command import add_features
from lmkl_dask.errors import DataWarning, InputError
from lmkl_dask.execution.cluster import ClusterSession
from lmkl_dask.images import extract, store
from lmkl_dask.images import features as photo_features
from lmkl_dask.images.extractors.histograms import Colour

FEATURES = "colour,spatial_pyramid:size=48:words=6"


def assert_same_rows(found, expected):
    found = found.sortby("sample")
    for name in ("sample", "label", "problem", *expected.data_vars):
        assert_array_equal(found[name], expected[name])


@pytest.fixture
def out(tmp_path):
    return tmp_path / "features.zarr"


@pytest.fixture
def opened(monkeypatch):
    """The names of the files that were described."""
    names, load = [], photo_features.load_image

    def recording(path):
        names.append(f"{path.parent.name}/{path.name}")
        return load(path)

    monkeypatch.setattr(photo_features, "load_image", recording)
    return names


def test_a_cluster_stores_what_threads_compute(photos, out, request):
    expected = extract(photos, features=FEATURES)
    request.getfixturevalue("client")
    extract(photos, out, features=FEATURES)
    assert_same_rows(read(out), expected)
    assert_same_rows(xr.open_zarr(out, consolidated=False), expected)
    assert read(out).attrs["image_folder"] == str(photos.resolve())
    assert list(expected["label"][[0, -1]]) == ["level", "upright"]


@pytest.mark.slow
def test_features_that_a_worker_took_with_it_are_made_again(photos, client, monkeypatch):
    expected, fetch, due = extract(photos, features=FEATURES), ClusterSession.fetch, [client.cancel]

    def losing(session, refs):
        if due:
            due.pop()(refs)
        return fetch(session, refs)

    monkeypatch.setattr(ClusterSession, "fetch", losing)
    assert_same_rows(extract(photos, features=FEATURES), expected)
    assert not due


def test_a_second_run_reads_only_what_is_new_or_changed(photos, out, opened, stripes):
    first = extract(photos, out, features=FEATURES)
    stripes(7, True).save(photos / "upright/é new.JPG")
    stripes(8, False).save(photos / "level/1.png")
    (photos / "level/2.png").unlink()
    opened.clear()
    second = extract(photos, out)
    assert sorted(opened) == ["level/1.png", "upright/é new.JPG"]
    assert second.attrs["changes"] == {"added": 1, "changed": 1, "removed": 1, "unchanged": 6}
    assert_same_rows(second, extract(photos, like=first))


def test_an_interrupted_run_resumes(make_photos, out, opened, monkeypatch):
    photos = make_photos(count=3)
    write_store = store.write_store
    monkeypatch.setattr(photo_features, "_PHOTOS_PER_TASK", 2)
    monkeypatch.setattr(photo_features, "_TASKS_PER_CORE", 1)
    monkeypatch.setattr(store, "_COMMIT_SECONDS", 0)

    def interrupted(*args):
        write_store(*args)
        raise KeyboardInterrupt

    with (
        monkeypatch.context() as patch,
        pytest.raises(KeyboardInterrupt),
        dask.config.set(num_workers=1),
    ):
        patch.setattr(store, "write_store", interrupted)
        extract(photos, out, features=FEATURES)
    resumed = extract(photos, out, features=FEATURES)
    assert resumed.attrs["changes"]["unchanged"] == 2
    assert len(opened) == 6
    assert_same_rows(resumed, extract(photos, features=FEATURES))


def test_an_unreadable_photo_keeps_its_row_until_it_is_mended(photos, out, stripes):
    (photos / "level/0.png").write_text("<html>not found</html>")
    (photos / "level/link.jpg").symlink_to("nowhere")
    for added in (9, 0):
        with pytest.warns(DataWarning, match="Skipped 2 of 9.*level/0.png is not an image"):
            data = extract(photos, out, features=FEATURES)
        assert (data.attrs["changes"]["added"], data.attrs["changes"]["changed"]) == (added, 0)
    for view in data.data_vars.values():
        assert_array_equal(np.isnan(view.values).all(axis=1), data["problem"] != "")
    stripes(0, False).save(photos / "level/0.png")
    (photos / "level/link.jpg").unlink()
    assert not extract(photos, out)["problem"].values.any()


def test_a_store_refuses_other_extractors_vocabularies_and_folders(make_photos, out):
    photos, others = make_photos(), make_photos("others", seed=1)
    expected = extract(photos, out, features=FEATURES).compute()
    for folder, options, message in [
        (photos, {"features": FEATURES.replace("6", "7")}, "cannot be mixed.*words=7"),
        (photos, {"like": extract(others, features=FEATURES)}, "other vocabularies"),
        (photos, {"nested": "groups"}, "not made with nested"),
        (others, {}, "holds the features of"),
    ]:
        with pytest.raises(InputError, match=message):
            extract(folder, out, **options)
    assert_same_rows(read(out), expected)
    assert list(extract(others, out, features="hog", overwrite=True)) == ["hog"]


def test_only_a_store_of_features_is_ever_overwritten(photos):
    with pytest.raises(InputError, match="left as it is"):
        extract(photos, photos / "level", overwrite=True)
    assert len(list((photos / "level").iterdir())) == 4


def test_folders_within_classes_need_a_meaning(photos):
    (photos / "level/shoe").mkdir()
    for name in ("0.png", "1.png"):
        shutil.move(photos / "level" / name, photos / "level/shoe")
    with pytest.raises(InputError, match=r"level/shoe/0\.png.*nested"):
        extract(photos, features="colour")
    assert "group" not in extract(photos, features="colour", nested="flatten").coords
    groups = list(extract(photos, features="colour", nested="groups")["group"].values)
    assert (groups.count("level/shoe"), len(set(groups))) == (2, 7)


def test_layouts_that_would_give_wrong_labels_are_refused(make_photos, tmp_path):
    train, _ = make_photos("split/train", 1), make_photos("split/test", 1)
    with pytest.raises(InputError, match="parts of a split"):
        extract(tmp_path / "split", nested="flatten")
    (train / "level/loop").symlink_to(train)
    with pytest.raises(InputError, match="leads back"):
        extract(train)


def test_a_folder_without_a_readable_image_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no image"):
        extract(tmp_path)
    (tmp_path / "a.heic").write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.raises(InputError, match=r"None of the images.*a\.heic"):
        extract(tmp_path)


def test_the_command_reports_what_it_did(photos, make_photos):
    def run(*arguments):
        parser = argparse.ArgumentParser()
        add_features(parser.add_subparsers())
        args = parser.parse_args(["features", *map(str, arguments)])
        return args.run(args)

    for name in ("notes.txt", "level/._0.png", ".DS_Store"):
        (photos / name).write_text("")
    out, others = photos / "inside.zarr", make_photos("others", 1)
    text, result = run(photos, "--out", out, "--features", FEATURES)
    assert "8 images, 8 added" in text
    assert json.loads(json.dumps(result))["views"] == {"colour": 192, "spatial_pyramid": 126}
    _, again = run(photos, "--out", out)
    assert (again["unchanged"], again["unused"]) == (8, ["notes.txt: is not an image"])
    run(others, "--out", others / "new.zarr", "--like", out)
    assert read(others / "new.zarr")["spatial_pyramid"].attrs == read(out)["spatial_pyramid"].attrs


def labels_of(store):
    return read(store)["label"].to_series().fillna("").to_dict()


@pytest.mark.parametrize("overwrite", [False, True])
def test_corrections_and_removals_outlive_an_extraction(overwrite, photos, out, stripes):
    stripes(9, True).save(photos / "loose.png")
    extract(photos, out, features="colour")
    assert labels_of(out)["loose.png"] == ""
    convert({"level/0.png": "upright", "loose.png": "slanted"}, out, "labels")
    remove_samples(out, ["level/1.png"])
    own = make_dataset({"mine": np.eye(2)}, ids=["level/0.png", "loose.png"])
    convert(own, out, "add_views")
    expected = labels_of(out) | {"upright/new.png": "upright"}
    for seed, name in enumerate(["level/0.png", "level/1.png", "loose.png", "upright/new.png"]):
        stripes(seed, True).save(photos / name)
    found = extract(photos, out, features="colour", overwrite=overwrite)
    assert labels_of(out) == expected
    assert "'level/1.png': removed" in found.attrs["unused"][0]
    fresh = extract(photos, features="colour").sel(sample=found["sample"])
    assert_array_equal(found["colour"], fresh["colour"])
    assert_array_equal(read(out)["mine"].sel(sample=own["sample"]), np.eye(2))


def test_they_also_outlive_an_absence_a_copy_and_a_move(photos, out, tmp_path):
    extract(photos, out, features="colour")
    convert({"level/0.png": "upright"}, out, "labels")
    remove_samples(out, ["level/1.png", "level/2.png"])
    convert(make_dataset({"mine": [[1, 2]]}, ids=["level/0.png"]), out, "add_views")
    expected = labels_of(out)
    (photos / "level").rename(tmp_path / "away")
    with pytest.warns(DataWarning, match=r"1 photos whose labels you had set are gone: 'level/0"):
        assert extract(photos, out).attrs["changes"]["removed"] == 2
    (tmp_path / "away").rename(photos / "level")
    extract(photos, out)
    assert labels_of(out) == expected
    assert_array_equal(read(out)["mine"].sel(sample="level/0.png"), [1, 2])

    (photos / "level/2.png").unlink()
    convert(out, copy := tmp_path / "copy.zarr")
    assert "level/2.png" not in (copy / "zarr.json").read_text()
    moved = photos.rename(tmp_path / "moved")
    assert extract(moved, copy).attrs["changes"]["unchanged"] == 6
    assert labels_of(copy) == expected
    assert read(copy).attrs["image_folder"] == str(moved)


def test_a_further_extractor_runs_alone(photos, out, monkeypatch):
    first = extract(photos, out, features=FEATURES)
    with monkeypatch.context() as patch:
        patch.delattr(Colour, "describe")
        assert list(extract(photos, out, features="lbp")) == ["lbp"]
    stored = read(out)
    assert list(stored) == ["colour", "spatial_pyramid", "lbp"]
    assert stored["colour"].attrs == first["colour"].attrs
    assert_same_rows(stored, extract(photos, like=stored))
    assert sorted(path.name for path in out.parent.iterdir()) == ["features.zarr", "photos"]

    drop_views(out, ["colour", "spatial_pyramid"])
    (photos / "level/0.png").rename(photos / "level/9.png")
    assert list(extract(photos, out)) == ["lbp"]
    again = extract(photos, out, features="colour:hues=4")["colour"].attrs["version"]
    assert again == first["colour"].attrs["version"].replace(".1", ".2")


@pytest.mark.parametrize("overwrite", [False, True])
def test_an_interrupted_extractor_loses_nothing_and_resumes(
    overwrite, photos, out, opened, monkeypatch
):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    expected = extract(photos, out, features="colour").compute()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(store, "put_views", interrupt)
        extract(photos, out, features="lbp", overwrite=overwrite)
    assert list(read(out)) == ["colour"]
    assert_same_rows(read(out), expected)
    opened.clear()
    extract(photos, out, features="lbp", overwrite=overwrite)
    assert list(read(out)) == (["lbp"] if overwrite else ["colour", "lbp"])
    assert not opened
