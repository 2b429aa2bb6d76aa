"""The time to predict one sample, beside scikit-learn's SVC: 2,500 samples in four views of 32.

The contestants take turns on the same samples, and each figure is a median over the calls.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.svm import SVC

from lmkl_dask import LocalizedGPClassifier

SAMPLES, VIEWS, WIDTH, TURN = 2500, 4, 32, 20
Views = dict[str, np.ndarray]
Clock = Callable[[], float]


def make_data(count: int, classes: int, seed: int) -> tuple[Views, np.ndarray]:
    """Each view has its own centre for each class, and noise that makes the classes overlap."""
    random = np.random.default_rng(seed)
    labels = random.integers(classes, size=count)
    centres = 0.3 * random.normal(size=(VIEWS, classes, WIDTH))
    views = centres[:, labels] + random.normal(size=(VIEWS, count, WIDTH))
    return {f"view{at}": view for at, view in enumerate(views)}, labels


def milliseconds(call: Callable[[Any], Any], sample: Any, clock: Clock) -> float:
    start = clock()
    call(sample)
    return 1000 * (clock() - start)


def measure(classes: int, calls: int, seed: int, clock: Clock) -> None:
    views, labels = make_data(SAMPLES + calls, classes, seed)
    table = np.hstack(list(views.values()))
    training = {name: view[:SAMPLES] for name, view in views.items()}
    model = LocalizedGPClassifier(allow_absent_views=True, random_state=seed, verbose=False)
    model.fit(training, labels[:SAMPLES])
    svc = SVC().fit(table[:SAMPLES], labels[:SAMPLES])
    samples = [{name: view[row] for name, view in views.items()} for row in range(-calls, 0)]
    contestants = {
        "SVC": (svc.predict, table[SAMPLES:, None]),
        "one sample": (model.predict, samples),
        "without a view": (model.predict, [dict(list(one.items())[1:]) for one in samples]),
        "with its variance": (model.posterior, samples),
    }
    first = {
        name: milliseconds(call, inputs[0], clock) for name, (call, inputs) in contestants.items()
    }
    times: dict[str, list[float]] = {name: [] for name in contestants}
    for start in range(0, calls, TURN):
        for name, (call, inputs) in contestants.items():
            times[name] += [milliseconds(call, one, clock) for one in inputs[start : start + TURN]]
    medians = {name: np.median(own) for name, own in times.items()}
    print(f"{classes} classes, seed {seed}; SVC has {len(svc.support_)} support vectors")
    print(f"{'':18}{'first ms':>10}{'median ms':>11}{'x SVC':>8}{'x one sample':>14}")
    for name, median in medians.items():
        ratios = f"{median / medians['SVC']:8.2f}{median / medians['one sample']:14.2f}"
        print(f"{name:18}{first[name]:10.1f}{median:11.2f}{ratios}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--classes", type=int, default=10)
    parser.add_argument("--calls", type=int, default=300)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--cpu", action="store_true", help="count CPU time, on a busy machine")
    arguments = parser.parse_args()
    clock = time.process_time if arguments.cpu else time.perf_counter
    for seed in arguments.seeds:
        measure(arguments.classes, arguments.calls, seed, clock)
