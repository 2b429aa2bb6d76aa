"""The figures are those that the sets' publishers give."""

import tomllib
from pathlib import Path

import numpy as np
import pytest

from lmkl_dask.data.readers import read, read_like
from lmkl_dask.data.summary import summarize

JOBS = Path(__file__).parents[2] / "jobs" / "datasets"

# samples, classes, features of each view
SETS = {
    "scene15/Scene-15.mat": (4485, 15, [20, 59, 40]),
    "pie/PIE_face_10.mat": (680, 68, [484, 256, 279]),
    "landuse21/LandUse-21.mat": (2100, 21, [20, 59, 40]),
    "100leaves/100leaves.mat": (1600, 100, [64, 64, 64]),
    "prokaryotic/prokaryotic.mat": (551, 4, [438, 3, 393]),
    "cub/cub_googlenet_doc2vec_c10.mat": (600, 10, [1024, 300]),
    "kernels/texas_Kmatrix.mat": (187, 5, [187] * 2),
    "kernels/washington_Kmatrix.mat": (230, 5, [230] * 2),
    "kernels/liver_Kmatrix.mat": (345, 2, [345] * 6),
    "ngs/NGs_Per0.5.mat": (500, 5, [2000] * 3),
    "bbcsport/BBCSport.mat": (544, 5, [3183, 3203]),
    "ionosphere/ionosphere.csv": (351, 2, [34]),
    "sonar/sonar.csv": (208, 2, [60]),
    "banana/banana.dat": (5300, 2, [2]),
    "mfeat": (2000, 10, [76, 216, 64, 240, 47, 6]),
    "proteinfold": (311, 27, [20, *[21] * 5, 22, 28, 48, 80, 311, 311]),
    "3sources": (416, 6, [3560, 3631, 3068]),
    "liver": (345, 2, [6]),
    "pima": (768, 2, [8]),
    "wpbc": (198, 2, [32]),
    "corn": (30, None, [700] * 3),
    "nutrimouse": (40, 5, [120, 21]),
}
MISSING = {"ngs/NGs_Per0.5.mat": [126, 128, 122], "3sources": [416 - 352, 416 - 302, 416 - 294]}


def source_of(folder, name):
    if "/" in name:
        return folder / name, {}
    options = tomllib.loads((JOBS / f"{name}.toml").read_text())["data"]
    return JOBS / options.pop("path"), options


def read_set(folder, name):
    path, options = source_of(folder, name)
    return read(path, **options)


@pytest.mark.parametrize("name", SETS)
@pytest.mark.slow
def test_a_public_set(name, shared_data):
    summary = summarize(read_set(shared_data, name))
    views, (samples, classes, features) = summary["views"].values(), SETS[name]
    assert (summary["samples"], summary["classes"], summary["unlabelled"]) == (samples, classes, 0)
    assert sorted(view["features"] for view in views) == sorted(features)
    assert [view["missing"] for view in views] == MISSING.get(name, [0] * len(views))
    assert not any(view["some_nan"] for view in views)


@pytest.mark.parametrize("name", ["3sources", "wpbc", "nutrimouse", "kernels/texas_Kmatrix.mat"])
def test_training_files_read_the_same_as_new_data(name, shared_data):
    path, options = source_of(shared_data, name)
    first = read(path, **options)
    widths = {view: values.shape[1] for view, values in first.items()}
    second = read_like(path, first.attrs["read_options"], widths)
    for key, values in first.variables.items():
        np.testing.assert_array_equal(np.asarray(second[key].data), np.asarray(values.data))


def test_stories_keep_their_terms_and_topics(shared_data):
    dataset, folder = read_set(shared_data, "3sources"), shared_data / "3sources"
    row = {int(name): at for at, name in enumerate(dataset["sample"].to_numpy())}
    stories = (folder / "3sources_reuters.docs").read_text().split()
    lines = (folder / "3sources_reuters.mtx").read_text().splitlines()
    term, story, count = np.loadtxt([line for line in lines if line[0] != "%"][1:], unpack=True)
    rows = [row[int(stories[int(at) - 1])] for at in story]
    assert (dataset["3sources_reuters"].data.matrix[rows, term.astype(int) - 1] == count).all()
    topic, ids = (folder / "3sources.disjoint.clist").read_text().splitlines()[0].split(":")
    assert {dataset["label"].to_numpy()[row[int(name)]] for name in ids.split(",")} == {topic}
