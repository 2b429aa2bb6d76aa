"""Irrelevant columns, linear targets, a noise for each target, and wild cells."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from sklearn.linear_model import RidgeCV

from lmkl_dask import load, make_dataset, train
from lmkl_dask.data.scaling import Scaling
from lmkl_dask.errors import DataWarning
from lmkl_dask.gp.selection import relevance
from lmkl_dask.gp.selection.wild_cells import wild_cells, without_telling
from lmkl_dask.kernels import HeavyTailed
from tests.problems import classifier, regressor

SOLVERS = [
    {"solver": "exact"},
    {"solver": "iterative"},
    {"solver": "nystrom", "n_landmarks": 200},
]
NOISES = {
    "normal": lambda random, shape: random.normal(size=shape),
    "large": lambda random, shape: 1e4 * random.random(shape),
    "skewed": lambda random, shape: random.lognormal(size=shape),
    "correlated": lambda random, shape: random.normal(size=shape).cumsum(axis=1),
}


def test_the_test_of_a_column_is_the_analysis_of_variance():
    random, codes = np.random.default_rng(0), np.arange(90) % 3
    X, basis = (
        random.normal(size=(90, 5)) + codes[:, None] * 0.2,
        relevance.label_basis(np.eye(3)[codes]),
    )
    expected = stats.f_oneway(*(X[codes == code] for code in range(3))).pvalue
    for rows in (X, sparse.csr_array(X)):
        assert_allclose(relevance._p_value(relevance._explained(rows, basis), basis), expected)


@pytest.mark.parametrize("kind", NOISES)
def test_irrelevant_columns_are_ignored(kind):
    random, codes = np.random.default_rng(0), np.arange(600) % 4
    useful = 2.5 * np.eye(4)[codes] + random.normal(size=(600, 4))
    X = np.hstack([useful, NOISES[kind](random, (600, 200))])
    clean = classifier().fit(useful[:160], codes[:160]).score(useful[160:], codes[160:])
    model = classifier().fit(X[:160], codes[:160])
    assert model.score(X[160:], codes[160:]) > clean - 0.04
    weights = model.feature_weights_["features"]
    # Of so many, one may well look like the labels by chance.
    second, first = np.sort(weights[4:])[-2:]
    assert weights[:4].min() > max(1.5 * first, 2 * second)
    # Correlated columns share their chance likeness to the labels, so more of them stay.
    assert kind == "correlated" or (weights[4:] == 0).mean() > 0.9


def test_wide_views_get_the_same_weights_dense_and_sparse():
    random, codes = np.random.default_rng(0), np.arange(300) % 2
    rates = np.full((300, 3000), 0.05)
    rates[:, :10] += 0.8 * codes[:, None]
    X = random.poisson(rates).astype(float)
    one, other = (
        classifier().fit(form(X[:150]), codes[:150]) for form in (np.array, sparse.csr_array)
    )
    assert_allclose(one.feature_weights_["features"], other.feature_weights_["features"])
    assert_allclose(one.predict_proba(X[150:]), other.predict_proba(X[150:]), atol=1e-6)
    assert other.score(sparse.csr_array(X[150:]), codes[150:]) > 0.93


@pytest.mark.parametrize("make", [classifier, regressor])
def test_two_columns_that_matter_only_together_are_found(make):
    X = pd.DataFrame(np.random.default_rng(1).normal(size=(700, 20))).add_prefix("x")
    y = X["x3"] * X["x11"] > 0 if make is classifier else X["x3"] * X["x11"]
    model = make(views={"all": "*"}).fit(X[:250], y[:250])
    assert set(model.feature_weights_["all"].to_series().nlargest(2).index) == {"x3", "x11"}
    assert model.score(X[250:], y[250:]) > 0.9


@pytest.mark.slow
def test_shuffled_labels_score_at_chance():
    found = []
    for random in map(np.random.default_rng, range(4)):
        model = classifier().fit(random.normal(size=(200, 2000)), np.arange(200) % 2)
        found.append(model.loo_scores_.sel(model="learned", metric="accuracy"))
    assert abs(np.mean(found) - 0.5) < 0.05


@pytest.mark.slow
def test_leave_one_out_is_not_flattered_by_weights_that_saw_the_labels():
    gaps, weighed = [], []
    for random in map(np.random.default_rng, range(4)):
        codes, X = np.arange(1100) % 2, random.normal(size=(1100, 1000))
        X[:, :30] += 0.62 * codes[:, None]
        model = classifier().fit(X[:100], codes[:100])
        weighed.append(model.feature_weights_["features"].min() == 0)
        told = model.loo_scores_.sel(model="learned", metric="accuracy")
        gaps.append(told - model.score(X[100:], codes[100:]))
    assert sum(weighed) >= 3 and np.mean(np.compress(weighed, gaps)) < 0.04


def spectra(count):
    """The target is a faint direction beside a few strong ones."""
    random = np.random.default_rng(0)
    causes = random.normal(size=(count, 12))
    X = causes * np.geomspace(1, 1e-3, 12) @ random.normal(size=(12, 80)) + 5
    return X + random.normal(0, 1e-4, X.shape), causes[:, 9] + random.normal(0, 0.05, count)


@pytest.mark.parametrize("settings", SOLVERS, ids=str)
def test_a_linear_target_is_learned_as_well_as_by_ridge(settings, tmp_path):
    X, y = spectra(400)
    views = {"a": slice(40), "b": slice(40, 80)}
    regressor(views=views, **settings).fit(X[:80], y[:80]).save(tmp_path / "model")
    model, ridge = load(tmp_path / "model"), RidgeCV(np.logspace(-8, 2, 21)).fit(X[:80], y[:80])
    assert model.score(X[80:], y[80:]) > ridge.score(X[80:], y[80:]) - 0.02
    assert all(shape.endswith("+linear") for shape in model.kernel_shapes_.values())
    assert model.weights_["view"].values.tolist() == ["a", "b", "joint"]
    assert_allclose(model.weights_.sum(), 1)


def test_a_kernel_or_a_scaling_that_was_named_stays():
    X, y = spectra(80)
    for settings in ({"kernels": "rbf"}, {"scaling": "standard"}, {"recipe": "paper"}):
        assert regressor(**settings).fit(X, y).kernel_shapes_ == {"features": "rbf"}


def test_a_rough_target_gets_the_heavier_tail():
    random = np.random.default_rng(0)
    x, y = np.sort(random.random((300, 1)), axis=0), random.normal(size=300).cumsum()
    assert regressor().fit(x, y).kernel_shapes_["features"].startswith("heavy_tailed")
    kernel, squares = HeavyTailed(width=1.0).fit(x), (x - x.T) ** 2
    assert_allclose(kernel(x), np.exp(-0.8 * (np.sqrt(squares + 0.02) - 0.02**0.5)))
    assert_allclose(kernel.squared_distances(np.log(kernel(x))), squares, atol=1e-12)


@pytest.mark.parametrize("settings", SOLVERS, ids=str)
def test_each_target_has_its_own_noise(settings, tmp_path):
    random = np.random.default_rng(0)
    x, noise = random.normal(size=(1200, 2)).clip(-2, 2), random.normal(size=(1200, 2))
    y = np.column_stack([np.sin(2 * x[:, 0]), x[:, 1]]) + noise * [0.02, 1]
    settings = settings | {"kernels": "rbf"}
    regressor(**settings).fit(x[:200], y[:200]).save(tmp_path / "model")
    model = load(tmp_path / "model")
    mean, deviation = model.predict(x[200:], return_std=True)
    assert_allclose(np.std(mean - y[200:], axis=0), [0.025, 1.05], rtol=0.25)
    assert_allclose((np.abs(mean - y[200:]) < 1.645 * deviation).mean(axis=0), 0.9, atol=0.05)

    kernel, basis = model.model_.kernel, model.model_.posterior.basis
    calibration, likelihood = model.model_.calibration, model.model_.likelihood
    assert calibration.noise_factors[1] > 50 * calibration.noise_factors[0]
    if settings["solver"] == "exact":
        matrix, (mean, deviation) = kernel.tile(basis, basis), model.predict(x[:200], True)
        for at, factor in enumerate(calibration.noise_factors):
            gain = np.linalg.solve(matrix + np.diag(basis.noise * factor), matrix)
            expected = gain.T @ likelihood.encode(y[:200])[:, at]
            assert_allclose(likelihood.encode(mean)[:, at], expected, atol=1e-6)
            variance = np.diagonal(matrix - matrix @ gain) + basis.noise * factor
            units = likelihood.scale[at] ** 2 * np.exp(calibration.log_spread[at])
            assert_allclose(deviation[:, at] ** 2, variance * units, rtol=1e-4)


@pytest.mark.parametrize("views", [None, {"a": slice(3), "b": slice(3, 6)}], ids=["one", "two"])
@pytest.mark.parametrize(("rows", "value"), [([7], -9999), ([3, 7, 50, 90], 1e9)])
def test_wild_cells_spoil_nothing_and_are_named(views, rows, value):
    X = np.random.default_rng(2).normal(size=(500, 6))
    y, given = 2 * X[:, 0] + np.sin(X[:, 1]) + X[:, 4], X[:200].copy()
    given[rows, 0] = value
    with pytest.warns(DataWarning, match=r"(-9999|1e\+09) in row (3|7|50|90), column 0"):
        model = regressor(views=views).fit(given, y[:200])
    assert model.score(X[200:], y[200:]) > 0.98


@pytest.mark.filterwarnings("ignore:.*far from all others")
@pytest.mark.parametrize("deviation", [1, 0], ids=["varied", "one value"])
def test_far_cells_that_go_with_the_target_keep_their_column(deviation):
    random, rare = np.random.default_rng(0), np.arange(600) % 21 == 0
    X = random.normal(size=(600, 20))
    X[rare, 0] = random.normal(60, deviation, rare.sum())
    y = X[:, 1] + 5 * rare + random.normal(0, 0.1, 600)
    assert regressor().fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.97


def test_far_cells_are_wild_unless_they_go_with_the_labels():
    random, rare = np.random.default_rng(0), np.arange(200) % 20 == 0
    cells = random.normal(size=(200, 3))
    cells[rare, 0] += 100
    cells[np.roll(rare, 1), 1] += 100
    cells[rare, 2] = -9999
    assert set(without_telling(wild_cells(cells), rare[:, None] * 1.0).columns) == {1, 2}


def test_a_constant_column_of_a_wide_view_is_scaled_alike_dense_and_sparse():
    X = np.random.default_rng(0).poisson(0.05, (150, 2100)).astype(float)
    X[:, :9] = np.arange(1, 10) / 10
    rows = sparse.csr_array(X)
    assert_allclose(
        Scaling("standard", rows).apply(rows).toarray(), Scaling("standard", X).apply(X)
    )


def test_a_constant_target_takes_no_level_of_noise():
    x, noise = np.random.default_rng(0).normal(size=(2, 100, 1))
    model = regressor().fit(x, np.column_stack([np.sin(x) + 0.3 * noise, np.full(100, 0.1)]))
    assert model.model_.kernel.weights.calibration.noise_factors.tolist() == [1, 1]
    assert_allclose(model.predict(x)[:, 1], 0.1)


@pytest.mark.filterwarnings("error")
def test_an_exact_line_is_learned_exactly():
    X = np.random.default_rng(1).normal(size=(300, 40))
    y = X[:, 0] + X[:, 30]
    model = regressor(views={"a": slice(20), "b": slice(20, 40)}, failure_rate=0)
    assert_allclose(model.fit(X[:150], y[:150]).predict(X[150:]), y[150:], atol=1e-3)


def test_counts_and_ordinary_tails_are_not_wild():
    random = np.random.default_rng(0)
    cells = np.hstack([random.exponential(size=(200, 50)), random.poisson(0.05, (200, 50))])
    cells[5, 60] = 40
    assert not len(wild_cells(cells).rows)
    cells[9, 3], cells[11, 3] = 500, -500
    assert wild_cells(sparse.csr_array(cells)).rows.tolist() == [9, 11]


def test_a_wild_target_is_named():
    X = np.random.default_rng(0).normal(size=(60, 2))
    with pytest.warns(DataWarning, match="target -9999 in row 5 "):
        regressor().fit(X, np.where(np.arange(60) == 5, -9999, X[:, 0]))


@pytest.mark.parametrize("settings", SOLVERS, ids=str)
def test_a_job_with_levels_of_noise_gives_the_estimator_s_answer(settings, tmp_path):
    random = np.random.default_rng(0)
    x, noise = random.normal(size=(2, 200, 2))
    y = np.column_stack([np.sin(2 * x[:, 0]), x[:, 1]]) + noise * [0.02, 1]
    data = make_dataset({"x": x}, y)
    job = train(data, tmp_path / "run", task="regression", random_state=0, **settings)
    assert np.ptp(job.model_.posterior.noise_factors) > 0
    assert_allclose(job.predict(data), regressor(**settings).fit(data).predict(data), atol=1e-5)


@pytest.mark.filterwarnings("error")
def test_columns_are_weighed_among_few_groups():
    random, codes = np.random.default_rng(0), np.arange(120) % 2
    X = random.normal(size=(120, 60))
    X[:, 0] += 4 * codes
    for groups in (np.arange(120) // 60, np.arange(120) // 40, np.arange(120) // 6):
        assert classifier().fit(X, codes, groups=groups).score(X, codes) > 0.9


def test_far_beyond_the_data_a_line_ends_in_wide_intervals():
    x = np.random.default_rng(0).random((60, 7))
    model = regressor().fit(x[:, :6], x[:, :6].sum(axis=1) / 2 + 0.05 * (x[:, 6] - 0.5))
    assert model.kernel_shapes_ == {"features": "rbf+linear"}
    mean, deviation = model.predict([[2] * 6, [8] * 6], return_std=True)
    assert abs(mean[0] - 6) < 0.2 and deviation[0] < 0.2 and deviation[1] > 3


def test_the_full_bin_of_a_histogram_is_not_wild():
    shares = np.random.default_rng(0).dirichlet(np.r_[0.5, np.full(9, 50.0)], 200)
    shares[7] = np.eye(10)[0]
    assert not len(wild_cells(shares).rows)
    shares[7, 0] = 9999
    assert wild_cells(shares).rows.tolist() == [7]
