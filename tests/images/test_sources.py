import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from lmkl_dask import LocalizedGPClassifier, load, read
from lmkl_dask.errors import DataWarning, InputError
from lmkl_dask.images import extract
from lmkl_dask.images.folder import find_photos, list_photos
from lmkl_dask.runs.sources import prediction_data, training_data

WORDS = "spatial_pyramid:size=48:words=6"
FEATURES = [
    "hog:cells=2",
    WORDS,
    {"kind": "pyramid_match", "size": 48, "components": 3},
    "geometric_blur:size=48:points=15:components=4",
]


def test_a_saved_model_predicts_new_photos_without_the_old_ones(make_photos, tmp_path):
    photos, new = make_photos(count=6), make_photos("new", seed=1)
    (photos / "level/empty.jpg").touch()
    with pytest.warns(DataWarning, match="empty.jpg"):
        data = training_data(str(photos), {"features": FEATURES}, str(tmp_path / "run"))
    LocalizedGPClassifier(random_state=0).fit(data).save(tmp_path / "model.zarr")
    shutil.rmtree(photos)
    shutil.rmtree(tmp_path / "run")
    model = load(tmp_path / "model.zarr")
    batch = prediction_data(str(new), model, {"features": FEATURES}, {})
    assert_array_equal(model.predict(batch), batch["label"])
    single = prediction_data(str(new / "upright/3.png"), model, {}, {})
    assert_allclose(model.predict_proba(single), model.predict_proba(batch)[-1:], atol=1e-6)
    (new / "broken.jpg").touch()
    with pytest.warns(DataWarning, match="broken.jpg"):
        mixed = prediction_data(str(new), model, {}, {})
    assert list(mixed["problem"].values != "") == [True] + 8 * [False]


def test_features_of_another_vocabulary_are_refused(make_photos, tmp_path):
    photos, new = make_photos(), make_photos("new", seed=1)
    options = {"features": WORDS}
    model = LocalizedGPClassifier(random_state=0).fit(training_data(str(photos), options, None))
    out = tmp_path / "new.zarr"
    extract(new, out, features=WORDS)
    with pytest.raises(InputError, match="another vocabulary"):
        model.predict(prediction_data(str(out), model, options, {}))
    extract(new, out, like=model, overwrite=True)
    assert model.score(prediction_data(str(out), model, options, {})) == 1


def test_tables_beside_a_figure_are_tables(photos, tmp_path):
    (tmp_path / "tables").mkdir()
    np.save(tmp_path / "tables/a.npy", np.random.default_rng(0).random((12, 3)))
    np.save(tmp_path / "tables/y.npy", np.arange(12) % 2)
    shutil.copy(photos / "level/0.png", tmp_path / "tables/figure.png")
    data = training_data(str(tmp_path / "tables"), {}, None)
    assert data["a"].shape == (12, 3)
    with pytest.raises(InputError, match="not extracted from images"):
        prediction_data(str(photos), LocalizedGPClassifier().fit(data), {}, {})
    with pytest.raises(InputError, match="option for images 'label'"):
        training_data(str(photos), {"label": "y"}, None)


def test_lists_of_paths_and_images_give_the_rows_of_the_folder(photos):
    whole = extract(photos, features="colour")
    paths = [photos / name for name in whole["sample"].values[[5, 0, 5]]]
    with Image.open(paths[1]) as image:
        items = pd.Series([str(paths[0]), image, paths[2], None], list("wxyz"))
        listed = extract(items, like=whole)
    assert listed["sample"].values.tolist() == list("wxyz")
    assert_array_equal(listed["colour"][:3], whole["colour"][[5, 0, 5]])
    assert np.isnan(listed["colour"][3]).all()


def test_a_repeated_image_is_read_once_and_a_path_may_start_at_home(photos, monkeypatch):
    whole = extract(photos, features="colour")
    name = whole["sample"].values[0]
    for variable in "HOME", "USERPROFILE":
        monkeypatch.setenv(variable, str(photos))
    with Image.open(photos / name) as image:
        items = [image] * 40 + [f"~/{name}"]
        assert len(list_photos(items)[0].ids) == 2
        assert_array_equal(extract(items, like=whole)["colour"], whole["colour"][[0] * 41])


def test_what_is_no_list_of_photos_is_refused(photos):
    path = find_photos(photos).paths(find_photos(photos).ids)[0]
    for given in pd.DataFrame({"photo": [path]}), {"one": path}, None:
        with pytest.raises(InputError, match="a folder, or a list or Series"):
            extract(given, features="colour")
    with Image.open(path) as image:
        pass
    with pytest.raises(InputError, match="Photo 1 was closed before it was loaded"):
        extract([path, image], features="colour")


def test_one_folder_of_photos_beside_a_table_is_refused_before_extraction(photos, tmp_path):
    shutil.rmtree(photos / "level")
    (photos / "labels.csv").touch()
    with pytest.raises(InputError, match=r"in the folder .upright.*labels.csv.*--photos"):
        training_data(str(photos), {}, str(tmp_path / "run"))
    assert not (tmp_path / "run").exists()


def test_photos_beside_the_classes_or_in_unlabelled_have_no_label(photos):
    (photos / "Unlabeled/monday").mkdir(parents=True)
    for name in ("loose.png", "Unlabeled/monday/a.png"):
        shutil.copy(photos / "level/0.png", photos / name)
    labels = extract(photos, features="colour")["label"].to_series()
    assert labels.index[labels.isna()].tolist() == ["Unlabeled/monday/a.png", "loose.png"]
    assert set(labels.dropna()) == {"level", "upright"}


def test_photos_without_an_extension_are_found_and_a_folder_without_any_is_named(photos):
    count = len(list(photos.glob("*/*")))
    for path in list(photos.glob("level/*")):
        path.rename(path.with_suffix(""))
    (photos / "level/notes").write_text("no photo")
    (photos / "raw").mkdir()
    (photos / "raw/a.cr3").touch()
    with pytest.warns(DataWarning, match="no photo of a known format: 'raw'"):
        data = extract(photos, features="colour")
    assert (data.sizes["sample"], set(data["label"].values)) == (count, {"level", "upright"})


def test_a_model_of_photos_takes_a_path_or_an_image_and_has_no_class_without_photos(photos):
    (photos / "lost").mkdir()
    (photos / "lost/a.jpg").touch()
    with pytest.warns(DataWarning, match="Skipped 1"):
        data = extract(photos, features="hog")
    with pytest.warns(DataWarning, match="No photo of 'lost' can be read"):
        model = LocalizedGPClassifier(recipe="paper", max_iter=1, random_state=0).fit(data)
    assert model.classes_.tolist() == ["level", "upright"]
    expected, path = model.predict_proba(data.sel(sample=["level/0.png"])), photos / "level/0.png"
    with Image.open(path) as image:
        for given in (path, str(path), [path], image, pd.Series([image], ["a"])):
            assert_allclose(model.predict_proba(given), expected, atol=1e-6)


@pytest.mark.filterwarnings("ignore:The photos are taken from")
@pytest.mark.parametrize("folder", ["", "train_images"])
def test_a_table_may_name_photos_without_folder_and_extension(folder, photos, tmp_path):
    files = sorted(photos.glob("level/*"))[:2]
    for place in (folder, "test_images"):
        (tmp_path / place).mkdir(exist_ok=True)
        for number, file in enumerate(files if place == folder else files[::-1]):
            shutil.copy(file, tmp_path / place / f"00{number}.png")
    (table := tmp_path / "train.csv").write_text("image,label\n000,a\n001,b\n")
    found = read(table, photos="image", features="colour")["image_colour"]
    assert_array_equal(found, extract(files, features="colour")["colour"])
    shutil.copy(files[0], tmp_path / folder / "001.jpg")
    with pytest.raises(InputError, match=r"'001' may be .*001.jpg or .*001.png"):
        read(table, photos="image", features="colour")
