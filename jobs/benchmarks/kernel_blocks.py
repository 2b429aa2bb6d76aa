"""Times histogram kernel blocks against SciPy's and scikit-learn's compiled loops, on one core.

python jobs/benchmarks/kernel_blocks.py
"""

import argparse
from collections.abc import Callable
from functools import partial
from itertools import product
from timeit import repeat

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import chi2_kernel

from lmkl_dask.kernels import ChiSquared, Intersection


def seconds(call: Callable[[], object]) -> float:
    """The best of three, which leaves out the first call's compilation."""
    return min(repeat(call, number=1, repeat=3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=512)
    count = parser.parse_args().rows
    print("| Features | Type | Intersection | `cdist` ÷ ours | χ² | `chi2_kernel` ÷ ours |")
    print("|---|---|---|---|---|---|")
    for features, dtype in product((16, 59, 512, 2048), ("float32", "float64")):
        # No bin is empty, which is the slowest case for our loops.
        rows, cols = np.random.default_rng(0).dirichlet(np.ones(features), (2, count)).astype(dtype)
        contests = [
            (Intersection(), partial(cdist, rows, cols, "cityblock")),
            (ChiSquared(width=1), partial(chi2_kernel, rows, cols)),
        ]
        cells = []
        for kernel, peer in contests:
            ours = seconds(partial(kernel.fit(cols), rows, cols))
            cells += [f"{1e3 * ours:.1f} ms", f"{seconds(peer) / ours:.1f}"]
        print(f"| {features} | {dtype} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
