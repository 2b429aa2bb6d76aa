from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import ndimage

from lmkl_dask.errors import InputError
from lmkl_dask.images.extractors.geometric_blur import _edge_channels, blur_descriptors
from lmkl_dask.images.extractors.names import make_extractors
from lmkl_dask.images.extractors.sift import dense_sift
from lmkl_dask.kernels.names import make_kernel

SMALL = [
    "colour",
    "hog:cells=3",
    "lbp:size=32",
    "lbp_grid:cell_size=5",
    "pyramid_match:size=64",
    "spatial_pyramid:size=64:words=8",
    "geometric_blur:size=64:points=20:components=6",
]


def ready(name, *images):
    (extractor,) = make_extractors(name)
    return replace(extractor, learned=extractor.learn([extractor.sample(one) for one in images]))


def texture(seed, shape):
    noise = np.random.default_rng(seed).random(shape)
    return (4 * ndimage.gaussian_filter(noise, 1.5) - 1.5).clip(0, 1).astype(np.float32)


def as_image(grey):
    return Image.fromarray((255 * grey).astype(np.uint8)).convert("RGB")


@pytest.mark.parametrize("name", SMALL)
def test_any_shape_gives_whole_rows_of_the_declared_width(name, stripes):
    extractor = ready(name, stripes(0, True), stripes(1, False))
    shapes = [(1, 1), (300, 2), (3, 200), (64, 64), (97, 41)]
    for image in [Image.new("RGB", (40, 40), "red"), *(stripes(2, True, s) for s in shapes)]:
        for view, row in zip(extractor.views(), extractor.describe(image), strict=True):
            assert row.shape == (view.features,)
            assert np.isfinite(row).all() or np.isnan(row).all()


def test_colour_bins_hold_the_shares_of_the_area():
    image = Image.new("RGB", (40, 10), (255, 0, 6))
    image.paste((255, 6, 0), (0, 0, 10, 10))
    image.paste((0, 0, 255), (30, 0, 40, 10))
    (row,) = ready("colour").describe(image)
    assert_allclose(row.reshape(12, 4, 4)[[0, 8], 3, 3], [0.75, 0.25])


def test_hog_finds_the_direction_of_stripes(stripes):
    for upright, direction in ((True, {0, 8}), (False, {4})):
        (row,) = ready("hog").describe(stripes(0, upright))
        assert row.reshape(-1, 9).sum(axis=0).argmax() in direction


def test_an_edit_inside_one_patch_changes_one_of_36_views():
    grey, extractor = texture(0, (122, 122)), ready("lbp_grid")
    before = np.array(extractor.describe(as_image(grey)))
    grey[25:35, 85:95] = 0
    changed = (before != extractor.describe(as_image(grey))).any(axis=1)
    assert before.shape == (36, 59)
    assert_allclose(before.sum(axis=1), 1)
    assert [extractor.views()[at].name for at in np.flatnonzero(changed)] == ["lbp_r1c4"]


@pytest.mark.parametrize("seed", range(3))
def test_sift_matches_a_loop_over_pixels(seed):
    grey = texture(seed, (40, 48))
    down, across = np.gradient(ndimage.gaussian_filter(grey.astype(float), 0.8))
    expected = np.zeros((4, 4, 8))
    for (y, x), turn in np.ndenumerate(np.arctan2(down, across) / (np.pi / 4) + 4):
        rows = np.maximum(1 - np.abs((y - 8 - 1.5) / 4 - np.arange(4)), 0)
        cols = np.maximum(1 - np.abs((x - 16 - 1.5) / 4 - np.arange(4)), 0)
        for direction, share in ((int(turn), 1 - turn % 1), (int(turn) + 1, turn % 1)):
            strength = share * np.hypot(down[y, x], across[y, x])
            expected[..., direction % 8] += strength * np.outer(rows, cols)
    expected *= np.exp(-((np.indices((4, 4)) - 1.5) ** 2).sum(axis=0) / 8)[..., None]
    expected = np.minimum(expected / np.linalg.norm(expected), 0.2)
    descriptors, places = dense_sift(grey)
    (at,) = np.flatnonzero(np.isclose(places, [16 / 40, 24 / 48]).all(axis=1))
    assert_allclose(descriptors[at], expected.ravel() / np.linalg.norm(expected), atol=1e-5)
    assert_allclose(dense_sift(0.7 * grey + 0.1)[0], descriptors, atol=1e-4)


def test_the_spatial_pyramid_refines_the_bag_of_words():
    image = as_image(texture(0, (64, 64)))
    (bag,) = ready("spatial_pyramid:size=64:words=5:levels=0", image).describe(image)
    (row,) = ready("spatial_pyramid:size=64:words=5", image).describe(image)
    whole, halves, quarters = np.split(row.reshape(-1, 5), [1, 5])
    assert_allclose([bag.sum(), row.sum()], 1)
    assert_allclose([4 * whole[0], 4 * halves.sum(axis=0), 2 * quarters.sum(axis=0)], 3 * [bag])
    assert_allclose(quarters.reshape(2, 2, 2, 2, 5).sum(axis=(1, 3)).reshape(4, 5), 2 * halves)


@pytest.mark.parametrize("seed", range(3))
def test_geometric_blur_samples_blurred_edges_on_rings(seed):
    grey = texture(seed, (70, 90))
    descriptors, places = blur_descriptors(grey, 25)
    channels, expected = _edge_channels(grey), []
    for radius, angles in zip([0, 4, 8, 16, 32, 50], [1, 8, 8, 10, 12, 12], strict=True):
        turn = np.linspace(0, 2 * np.pi, angles, endpoint=False)
        at = places[3, :, None] + np.rint(radius * np.array([np.sin(turn), np.cos(turn)]))
        for channel in channels:
            blurred = ndimage.gaussian_filter(channel, radius / 2 + 1, mode="constant")
            expected.extend(ndimage.map_coordinates(blurred, at, order=0))
    assert_allclose(descriptors[3], expected / np.linalg.norm(expected), atol=1e-4)
    assert np.abs(places[:, None] - places).max(axis=2)[~np.eye(25, dtype=bool)].min() >= 5


def test_edges_are_one_pixel_wide_in_the_channel_of_their_direction():
    step = np.tile(np.interp(np.arange(40), [19, 21], [0, 1]), (40, 1)).astype(np.float32)
    assert_array_equal(np.argwhere(_edge_channels(step)[:, 20] > 1e-6), [[0, 20]])
    assert_array_equal(np.argwhere(_edge_channels(step.T)[:, :, 20] > 1e-6), [[2, 20]])


def test_moving_an_object_changes_only_the_kernel_with_distortion():
    canvas = np.zeros((180, 180), np.float32)
    canvas[70:94, 70:94] = texture(0, (24, 24))
    images = [as_image(canvas), as_image(np.roll(canvas, (9, 12), (0, 1)))]
    extractor = ready("geometric_blur:size=180:points=12:components=4", images[0])
    rows = np.array([extractor.describe(image)[0] for image in images])
    distances = []
    for view in extractor.views():
        kernel = make_kernel(view.kernel["kernel"]).fit(rows)
        distances.append(-np.log(kernel(rows)[0, 1]) * kernel.width_)
    assert distances[0] < 1e-6
    assert 1e-3 < distances[1] <= 2 * 15 * 0.25 / 270 + 1e-6


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ("color", "Did you mean 'colour'"),
        ("hog:cell=4", "Did you mean 'cells'"),
        ("hog:cells=many", "whole number from 2 to 32"),
        ([{"kind": "lbp", "size": 10**6}], "whole number from 16 to 1024"),
        ("default,hog", "'hog' twice"),
        ([{"cells": 4}], "Unknown extractor"),
        ([], "must list extractors"),
    ],
)
def test_bad_features_are_named(features, message):
    with pytest.raises(InputError, match=message):
        make_extractors(features)


def test_a_vocabulary_needs_detail():
    with pytest.raises(InputError, match="200 distinct descriptors"):
        ready("spatial_pyramid:size=64", Image.new("RGB", (64, 64)))
