import itertools

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.metrics import confusion_matrix

from lmkl_dask import LocalizedGPClassifier, report
from lmkl_dask.errors import InputError
from lmkl_dask.mkl import FixedMKLClassifier
from lmkl_dask.report.outcomes import outcomes_of
from tests.problems import regressor

pytestmark = pytest.mark.filterwarnings("ignore:Glyph")


def labels_of(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def test_bars_and_cells_are_the_models_shares(odd_model):
    bars, grid = report.plot_weights(odd_model).axes
    expected = np.sort(odd_model.weights_.values)[::-1]
    np.testing.assert_allclose([bar.get_width() for bar in bars.patches], expected)
    np.testing.assert_allclose(grid.images[0].get_array().sum(axis=0), 1)


def test_confusion_counts_the_predictions(odd_model, odd_data):
    views = {name: view.values for name, view in odd_data.items()}
    labels = np.roll(odd_data["label"].values, 1)
    (axes,) = report.plot_confusion(odd_model, views, labels).axes
    expected = confusion_matrix(labels, odd_model.predict(odd_data), normalize="true")
    np.testing.assert_allclose(axes.images[0].get_array(), expected)


def test_confusion_without_data_is_leave_one_out(odd_model):
    (axes,) = report.plot_confusion(odd_model).axes
    accuracy = odd_model.loo_scores_.sel(model="learned", metric="accuracy").item()
    assert np.diagonal(axes.images[0].get_array()).mean() == pytest.approx(accuracy)


def test_least_trusted_names_the_lowest_and_skips_the_missing(odd_model, odd_data):
    data, view = odd_data.copy(deep=True).assign_coords(sample=np.arange(90)), next(iter(odd_data))
    data[view][:5] = np.nan
    trust = odd_model.view_weights(data).sel(view=view).to_series()[5:]
    (axes,) = report.plot_least_trusted(odd_model, data, count=3).axes
    assert axes.texts[labels_of(axes.yaxis).index(view)].get_text() == ", ".join(
        map(str, trust.nsmallest(3).index)
    )


def test_least_trusted_photos_are_thumbnails(odd_model, odd_data, tmp_path):
    names = [f"{row}.png" for row in range(12)]
    data = odd_data.isel(sample=slice(12)).assign_coords(sample=names)
    for row, name in enumerate(names):
        Image.new("RGB", (8, 8), (row, 0, 0)).save(tmp_path / name)
    figure = report.plot_least_trusted(odd_model, data.assign_attrs(image_folder=tmp_path), 1)
    lowest = odd_model.view_weights(data).drop_sel(view="joint").argmin("sample")
    assert {axes.images[0].get_array()[48, 48, 0] for axes in figure.axes} == set(lowest.values)


def test_the_map_takes_sparse_and_missing_views(odd_model, odd_data):
    first, second = (view.values[:30].copy() for view in odd_data.values())
    first[:10] = second[-1] = np.nan
    views = dict(zip(odd_data, (first, sparse.csr_array(second)), strict=True))
    dots = report.plot_trust_map(odd_model, views).axes[0].collections[0]
    assert np.isfinite(dots.get_offsets()).all() and len(dots.get_offsets()) == 30
    colours = dots.get_facecolors()
    assert len(np.unique(colours[:10], axis=0)) == 1 and (colours[0] != colours[-1]).any()


@pytest.mark.slow
def test_the_brightest_patch_is_the_one_that_matters(crowded):
    axes = report.plot_patch_weights(crowded[0], np.zeros((20, 30, 3))).axes[0]
    assert np.unravel_index(axes.images[1].get_array().argmax(), (6, 6)) == (1, 4)


@pytest.mark.parametrize("plot", ["weights", "confusion", "cluster_classes"])
def test_many_names_stay_apart(crowded, plot):
    figure = getattr(report, f"plot_{plot}")(crowded[0])
    FigureCanvasAgg(figure).draw()
    for axis in (figure.axes[0].xaxis, figure.axes[0].yaxis):
        assert len(set(labels_of(axis))) == len(labels_of(axis))
        boxes = [label.get_window_extent() for label in axis.get_ticklabels()]
        assert not any(one.overlaps(other) for one, other in itertools.pairwise(boxes))


def test_comparison_ranks_the_methods():
    errors = [[2.0, 3.0], [1.0, 1.5], [np.nan, np.nan]]
    result = xr.Dataset({"rmse": (("model", "split"), errors)}, {"model": ["a", "b", "c"]})
    (axes,) = report.plot_comparison(result).axes
    assert labels_of(axes.yaxis) == ["b", "a", "c"]
    assert [text.get_text() for text in axes.texts] == ["1.25", "2.5", "refused"]


def test_a_plot_shows_itself_in_jupyter(odd_model):
    assert report.plot_convergence(odd_model)._repr_png_().startswith(b"\x89PNG")


def test_a_plot_that_does_not_apply_says_why(odd_model, odd_data):
    svm = FixedMKLClassifier().fit(odd_data)
    for plot, arguments, message in [
        (report.plot_confusion, [svm], "Give labelled data"),
        (report.plot_calibration, [svm, odd_data], "no probabilities"),
        (report.plot_trust_map, [svm, odd_data], "the same weights"),
        (report.plot_cluster_classes, [svm], "two clusters"),
        (report.plot_patch_weights, [odd_model], "No view is a patch"),
        (report.plot_predictions, [odd_model], "for regressors"),
        (report.plot_confusion, [odd_model, odd_data.drop_vars("label")], "needs y"),
        (report.plot_comparison, [odd_model], "result of compare"),
    ]:
        with pytest.raises(InputError, match=message):
            plot(*arguments)
    with pytest.raises(NotFittedError):
        report.plot_weights(LocalizedGPClassifier())


def test_a_fitted_model_shows_its_weights_in_jupyter(odd_model):
    html = odd_model._repr_mimebundle_()["text/html"]
    assert f"{odd_model.weights_.max().item():.1%}" in html and "plain average" in html
    assert "&lt;img src=x&gt;" in html and "<img src=x>" not in html
    assert "share of the trust" not in LocalizedGPClassifier()._repr_mimebundle_()["text/html"]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_targets_are_matched_by_name():
    x = np.random.default_rng(0).normal(size=(40, 2))
    y = pd.DataFrame({"low": x[:, 0], "high": 100 + x[:, 1]})
    model = regressor(max_iter=2).fit(x, y)
    found = outcomes_of(model, x, y[["high", "low"]])
    np.testing.assert_allclose(found.truth, y)
    np.testing.assert_allclose(found.predicted, y, atol=1)
