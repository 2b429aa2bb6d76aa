"""MARK and the relevance vector machines."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtr
from scipy.stats import multivariate_normal
from sklearn.linear_model import LogisticRegression, Ridge

from lmkl_dask.mkl.solvers.bayes import dsrvm, logistic, mrvm, probit, regression, rvm
from lmkl_dask.mkl.solvers.bayes.search import Products, RelevanceSearch
from lmkl_dask.mkl.solvers.columns import Columns
from lmkl_dask.mkl.solvers.mark import fit_mark
from lmkl_dask.mkl.solvers.solution import Stopping
from tests.mkl.problems import basis_of, never_rises, outputs_of, toy

pytestmark = pytest.mark.slow

STOPPING = Stopping(1e-3, 1000)


def unit_columns(grams):
    stacked = np.hstack(list(grams))
    stacked = stacked - stacked.mean(axis=0)
    return stacked / np.linalg.norm(stacked, axis=0)


def standardised(targets):
    return (targets - targets.mean(axis=0)) / targets.std(axis=0)


@pytest.mark.parametrize("task", ["regression", "three classes"])
def test_mark_run_to_the_end_is_ridge_regression(task):
    _, grams, problem = toy(task, n_samples=25, n_kernels=2)
    solution = fit_mark(grams, problem.targets, 0.1, Stopping(0.0, 100))
    oracle = Ridge(0.1).fit(unit_columns(grams), problem.targets).predict(unit_columns(grams))
    assert_allclose(outputs_of(solution.expansion, grams), oracle.reshape(25, -1), atol=1e-9)
    assert solution.converged and never_rises(solution.history)


def test_mark_first_picks_the_most_correlated_column():
    _, grams, problem = toy("regression")
    expansion = fit_mark(grams, problem.targets, 0.01, Stopping(0.0, 1)).expansion
    correlations = np.corrcoef(problem.targets.T, np.hstack(list(grams)).T)[0, 1:]
    picked = 60 * expansion.active_kernels + expansion.samples
    assert picked.tolist() == [np.abs(correlations).argmax()]


def test_mark_stops_early_on_held_out_rows_and_skips_constant_columns():
    _, grams, problem = toy("regression", n_samples=120)
    grams[4] = 0.3
    solution = fit_mark(grams, problem.targets, 1e-3, Stopping(0.0, 200), np.arange(120) % 4 == 0)
    assert solution.converged and len(solution.expansion.samples) < 40
    assert solution.weights[4] == 0 and solution.weights[:2].sum() > 0.8


def dense_log_evidence(columns, targets, search):
    active = columns[search.active]
    covariance = np.eye(len(targets)) / search.noise_precision
    covariance += active.T / search.precisions @ active
    return np.sum(multivariate_normal(cov=covariance).logpdf(targets.T))


@pytest.mark.parametrize("task", ["regression", "three classes"])
def test_each_predicted_gain_is_the_change_in_the_dense_evidence(task):
    _, grams, problem = toy(task)
    columns, targets = unit_columns(grams).T, standardised(problem.targets)
    search = regression.empty_search(columns, targets, 10.0)
    evidence, changes = dense_log_evidence(columns, targets, search), set()
    for _ in range(70):
        action, size = search.best_action(), len(search.active)
        search.apply(action)
        changes.add(len(search.active) - size)
        evidence, before = dense_log_evidence(columns, targets, search), evidence
        assert evidence - before == pytest.approx(action.gain, abs=1e-6)
    assert changes == {-1, 0, 1}
    search.rebuild(10.0)
    assert regression.log_evidence(search, columns, targets) == pytest.approx(evidence)


@pytest.mark.parametrize("seed", range(3))
def test_rvm_predicts_as_the_gaussian_process_it_stands_for(seed):
    _, grams, problem = toy("regression", seed)
    columns, targets = unit_columns(grams).T, standardised(problem.targets)
    search, history, converged = regression.maximise_evidence(columns, targets, STOPPING)
    assert converged and never_rises(history)
    assert -history[-1] == pytest.approx(dense_log_evidence(columns, targets, search))

    prior = columns[search.active].T / search.precisions @ columns[search.active]
    gain = prior @ np.linalg.inv(prior + np.eye(60) / search.noise_precision)
    solution = rvm.fit_rvm(grams, targets, rvm.regress, "all", STOPPING)
    assert_allclose(outputs_of(solution.expansion, grams), gain @ targets, atol=1e-6)
    variances = rvm.latent_variances(basis_of(solution.expansion, grams), solution.covariances)
    of_intercept = 1 / (60 * search.noise_precision)
    assert_allclose(variances[:, 0], np.diag(prior - gain @ prior) + of_intercept, atol=1e-6)


def test_best_basis_takes_the_kernel_with_the_most_evidence():
    _, grams, problem = toy("regression")
    solution = rvm.fit_rvm(grams, problem.targets, rvm.regress, "best", STOPPING)
    assert solution.weights.tolist() == [0, 1, 0, 0, 0]
    assert solution.expansion.active_kernels.tolist() == [1]


def test_logistic_mode_is_penalised_logistic_regression():
    _, grams, problem = toy("two classes", n_samples=100)
    columns, signs = unit_columns(grams).T, problem.targets[:, 0]
    mode, history, converged = logistic.maximise_laplace_evidence(columns, signs, STOPPING)
    assert converged and len(mode.active) < 15 and history[-1] < history[0] / 2
    spreads = np.append(mode.precisions, 1e-2) ** -0.5
    design = np.column_stack([columns[mode.active].T, np.ones(100)]) * spreads
    oracle = LogisticRegression(fit_intercept=False, solver="newton-cholesky", tol=1e-10)
    assert_allclose(mode.mean, oracle.fit(design, signs).coef_[0] * spreads, rtol=1e-4, atol=1e-4)
    products = logistic.linearise(columns, signs, mode)
    search = RelevanceSearch(products, mode.active, mode.precisions, 1.0)
    assert_allclose(search.mean[:, 0], mode.mean[:-1], rtol=1e-4)
    assert_allclose(search.covariance, mode.covariance[:-1, :-1], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_dsrvm_raises_its_bound_and_drops_noise_kernels(seed):
    _, grams, problem = toy("regression", seed, n_samples=120, n_kernels=6)
    solution = dsrvm.fit_dsrvm(grams, problem.targets, 1, STOPPING, np.random.default_rng(0))
    assert solution.converged and never_rises(solution.history)
    assert solution.weights[:2].sum() > 0.9
    assert np.std(outputs_of(solution.expansion, grams) - problem.targets) < 0.25


def test_dsrvm_bound_matches_its_definition_before_and_after_rebalancing():
    _, grams, problem = toy("regression")
    columns, target = Columns.centred(grams).values, standardised(problem.targets)[:, 0]
    model = dsrvm.DoublySparseModel(columns, target, 1, 7)
    dsrvm.raise_bound(model, Stopping(1e-3, 12))
    v, w = model.factors

    def bound():
        design = columns[np.ix_(v.active, w.active)].reshape(-1, 60)
        moment = np.kron(v.second_moment, w.second_moment)
        misfit = target @ target - 2 * np.kron(v.mean, w.mean) @ design @ target
        misfit += np.trace(design.T @ moment @ design)
        total = 60 * np.log(model.noise_precision / (2 * np.pi)) - model.noise_precision * misfit
        for one in (v, w):
            total += len(one.active) + np.log(one.precisions).sum()
            total += np.linalg.slogdet(one.covariance)[1]
            total -= one.precisions @ np.diag(one.second_moment)
        return total / 2

    assert len(v.active) > 1 and len(w.active) > 3
    assert bound() == pytest.approx(model.bound)
    v.rescale(5.0)
    w.rescale(0.2)
    model.rebalance()
    assert np.linalg.norm(v.mean) == pytest.approx(np.linalg.norm(w.mean))
    assert bound() == pytest.approx(model.bound)


def test_dsrvm_with_one_pinned_kernel_is_the_rvm():
    _, grams, problem = toy("regression")
    columns, targets = Columns.centred(grams[1:2]), standardised(problem.targets)
    model = dsrvm.DoublySparseModel(columns.values, targets[:, 0], 0, 7)
    oracle = RelevanceSearch(Products.of(columns.flat, targets), np.array([7]), np.ones(1), 4.0)
    for _ in range(5):
        model.noise_precision = 4.0
        model.act(dsrvm.VECTORS, 1e-6)
        model.half_step(dsrvm.VECTORS)
        oracle.improve(1, 1e-6)
        oracle.improve(regression.ACTIONS_PER_ROUND, 1e-6, min_gain=np.inf)
    assert model.factors[dsrvm.VECTORS].active.tolist() == oracle.active.tolist()
    assert_allclose(model.factors[dsrvm.VECTORS].mean, oracle.mean[:, 0], rtol=1e-6)


def test_dsrvm_restarts_keep_the_best_bound():
    def objective(seed, n_init):
        _, grams, problem = toy("regression", seed, n_samples=40)
        rng = np.random.default_rng(0)
        return dsrvm.fit_dsrvm(grams, problem.targets, n_init, STOPPING, rng).history[-1]

    gains = [objective(seed, 1) - objective(seed, 8) for seed in (0, 2)]
    assert min(gains) >= 0 and max(gains) > 0.1


def test_probit_for_two_classes_is_the_normal_cdf():
    scores = 3 * np.random.default_rng(0).normal(size=(50, 2))
    expected = ndtr((scores[:, 0] - scores[:, 1]) / np.sqrt(2))
    assert_allclose(probit.class_probabilities(scores)[:, 0], expected, atol=1e-9)


def test_probit_matches_simulation():
    rng = np.random.default_rng(0)
    scores = np.array([0.5, -0.3, 1.0, 0.0])
    draws = scores + rng.normal(size=(200_000, 4))
    winners = draws.argmax(axis=1)
    probabilities = probit.class_probabilities(scores[None])[0]
    assert probabilities.sum() == pytest.approx(1)
    assert_allclose(probabilities, np.bincount(winners) / len(draws), atol=5e-3)
    latents, log_likelihood = probit.expected_latents(np.tile(scores, (4, 1)), np.arange(4))
    assert_allclose(latents, [draws[winners == one].mean(axis=0) for one in range(4)], atol=0.03)
    assert log_likelihood == pytest.approx(np.log(probabilities).sum())


@pytest.mark.parametrize("fit", [mrvm.fit_constructive, mrvm.fit_pruning])
def test_mrvm_is_sparse_and_weights_the_useful_kernels(fit):
    _, grams, problem = toy("three classes", n_samples=120)
    codes = problem.targets.argmax(axis=1)
    solution = fit(grams, codes, Stopping(1e-2, 1000))
    assert solution.converged and len(solution.expansion.samples) < 25
    assert solution.weights[:2].sum() > 0.8
    assert np.mean(outputs_of(solution.expansion, grams).argmax(axis=1) == codes) > 0.85


def test_gaussian_mrvm_is_monotone_and_with_one_kernel_the_rvm():
    _, grams, problem = toy("regression", n_samples=150)
    solution = mrvm.fit_gaussian(grams, problem.targets, STOPPING)
    assert solution.converged and never_rises(solution.history)
    assert solution.weights[:2].sum() > 0.9
    single = mrvm.fit_gaussian(grams[1:2], problem.targets, STOPPING)
    oracle = rvm.fit_rvm(grams[1:2], problem.targets, rvm.regress, "all", STOPPING)
    assert single.history[-1] == pytest.approx(oracle.history[-1], abs=1e-2)
    assert_allclose(*(outputs_of(one.expansion, grams[1:2]) for one in (single, oracle)), atol=1e-2)
