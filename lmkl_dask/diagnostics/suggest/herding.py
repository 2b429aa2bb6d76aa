"""The greedy rule, for candidates whose similarities fit in memory.

Let s be the similarity, u_j the doubt about sample j, and m_j its largest similarity to a sample
that is labelled or chosen. The next one is the i with the largest

    worth_i · Σ_j u_j max(s_ij - m_j, 0)

That is uncertainty herding (Bae, Oliveira and Sutherland, 2025).
"""

import numpy as np

from lmkl_dask.arrays import Array

_EXACT_COPY, _NEAR_COPY = 1e-5, 0.01
_BY_CHANCE = 0.01


def herd(
    similarity: Array, covered: Array, doubt: Array, worth: Array, copy: float, count: int
) -> tuple[Array, Array]:
    """Up to `count` candidates, and their gains. None has a similarity of `copy` to an earlier one.

    `covered` is m. A gain can only fall, so only the leading one needs to be brought up to date.
    """
    bounds = np.where((worth > 0) & (covered < copy), np.inf, -np.inf)
    chosen, gains = list[int](), list[float]()
    while len(chosen) < count and bounds[best := int(bounds.argmax())] > -np.inf:
        gain = worth[best] * (np.maximum(similarity[best] - covered, 0) @ doubt)
        if gain < bounds[best]:
            bounds[best] = gain
            continue
        chosen.append(best)
        gains.append(gain)
        covered = np.maximum(covered, similarity[best])
        bounds[covered >= copy] = -np.inf
        bounds[best] = -np.inf
    return np.array(chosen, int), np.array(gains, float)


def copy_similarity(similarity: Array) -> float:
    """From which two samples are near-copies: a hundredth as far apart as those of a neighbourhood.

    In few dimensions samples come that close by chance, which shows in how fast distances grow.
    """
    count = len(similarity)
    distances = (1 - similarity[:256]).clip(_EXACT_COPY)
    near, farther = np.median(np.quantile(distances, [0.1, 0.2], axis=1), axis=1)
    by_chance = (_BY_CHANCE / (0.1 * count)) ** np.log2(farther / near)
    return 1 - max(near * min(by_chance, _NEAR_COPY), _EXACT_COPY)
