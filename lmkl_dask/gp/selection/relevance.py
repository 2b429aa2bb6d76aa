"""How much each column of a view has to do with the labels, alone or with one other column.

Each test regresses functions of a column on the labels. The p-values of all columns then show how
many are noise, and so how likely each one is not.
"""

import numpy as np
from scipy.special import betaincc
from scipy.stats import rankdata

from lmkl_dask.arrays import Array, Rows, squared_norms
from lmkl_dask.data.scaling import WIDE, signed_root

_CURVED_UP_TO = 128
"""Views with more columns are tested only for a trend."""
_WAVES = (2, 3, 4)
"""Half periods of a cosine, over the ranks of a column."""
_PAIR_CELLS = 2**21
"""Pairs are tested where (column, column, label column) has at most so many cells."""
_FALSE_PAIRS = 0.05
"""The chance that noise alone gives a view a pair."""
_SHAPES = np.array([1.0, 0.25, 0.05, 0.01])
"""The p-values follow Beta(shape, 1): the first for noise, the others for ever clearer signals."""
_LEAST_CHANCE, _SURE = 0.3, 0.9
_FEWEST_ROWS = 8
_MOST_DIRECTIONS = 128
_GRADE = 0.25
"""A weight grows with this power of the share that the labels explain."""


def label_basis(y: Array) -> Array:
    """Orthonormal, centred columns that span Y, or its main directions where it has very many."""
    centred = y - y.mean(axis=0)
    lengths = np.linalg.norm(centred, axis=0)
    vectors, values, _ = np.linalg.svd(centred / np.maximum(lengths, 1e-3), full_matrices=False)
    return vectors[:, values > 1e-6][:, : min(len(y) // 2, _MOST_DIRECTIONS)]


def relevance(rows: Rows, y: Array) -> Array:
    """A weight from 0 to 1 for each column. All are 0 if none seems to matter."""
    width = rows.shape[1]
    if len(y) < _FEWEST_ROWS or not (basis := label_basis(y)).size:
        return np.zeros(width)
    # Ranks or roots, since a few large cells would decide a test of the values.
    tamed = signed_root(rows) if width > WIDE else rankdata(rows.T, axis=1).T / (len(y) + 1)
    waves = [np.cos(np.pi * count * tamed) for count in _WAVES if width <= _CURVED_UP_TO]
    shares = np.array([_explained(one, basis) for one in [tamed, *waves]])
    # A trend is the likeliest form, and gets as much of the allowance for chance as all waves.
    allowance = np.array([len(waves) or 1, *[1] * len(waves)])
    rates = -np.log1p(-_p_value(shares, basis).clip(max=1 - 1e-16)).T * allowance.sum() / allowance
    chance = np.zeros(width)
    varies = shares[0] > 0
    strength = shares.max(axis=0)
    chance[varies] = _chance_of_signal(-np.expm1(-rates[varies].min(axis=1)))
    if width**2 * basis.shape[1] <= _PAIR_CELLS:
        paired = _in_pairs(tamed, basis, chance < _SURE)
        chance[paired > 0] = 1
        strength = np.maximum(strength, paired)
    excess = (strength - basis.shape[1] / (len(y) - 1)).clip(0)
    weights = chance * (chance > _LEAST_CHANCE) * excess**_GRADE
    return weights / (weights.max() or 1)


def chance_of_likeness(rows: Rows, y: Array) -> Array:
    """For each column, the p-value of a trend with the labels."""
    basis = label_basis(y)
    return _p_value(_explained(rows, basis), basis) if basis.size else np.ones(rows.shape[1])


def _explained(rows: Rows, basis: Array) -> Array:
    """The share of each column's variance that the labels explain."""
    squares = squared_norms(rows.T)
    spread = squares - np.asarray(rows.sum(axis=0)) ** 2 / len(basis)
    return squared_norms(rows.T @ basis) / np.where(spread > 1e-9 * squares, spread, np.inf)


def _p_value(shares: Array, basis: Array) -> Array:
    count, directions = basis.shape
    return betaincc(directions / 2, (count - 1 - directions) / 2, shares.clip(0, 1))


def _chance_of_signal(p_values: Array) -> Array:
    """By a mixture whose shares are fitted to these p-values."""
    densities = _SHAPES * p_values.clip(1e-200)[:, None] ** (_SHAPES - 1)
    shares = np.full(len(_SHAPES), 1 / len(_SHAPES))
    for _ in range(30):
        members = densities * shares
        members /= members.sum(axis=1, keepdims=True)
        shares = (members.sum(axis=0) + 0.25) / (len(members) + 1)
    return 1 - members[:, 0]


def _in_pairs(ranks: Array, basis: Array, doubtful: Array) -> Array:
    """For each column, the most that the labels explain of a product with it, if beyond chance."""
    centred = ranks - ranks.mean(axis=0)
    at = np.flatnonzero(doubtful)
    own = centred[:, at]
    squares = centred**2
    spread = squares[:, at].T @ squares - (own.T @ centred) ** 2 / len(ranks)
    explained = sum(((own * column[:, None]).T @ centred) ** 2 for column in basis.T)
    shares = explained / np.where(spread > 1e-9, spread, np.inf)
    best = np.zeros(len(doubtful))
    best[at] = shares.max(axis=1)
    best = np.maximum(best, shares.max(axis=0, initial=0))
    return best * (_p_value(best, basis) * shares.size < _FALSE_PAIRS)
