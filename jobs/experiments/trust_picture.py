"""The README's picture: each quarter of a digit is a view, and some are replaced by static.

python jobs/experiments/trust_picture.py --out docs/img/trust.png
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from lmkl_dask import LocalizedGPClassifier
from lmkl_dask.data.examples import digits

QUARTERS = {
    "top left": np.s_[:, :4, :4],
    "top right": np.s_[:, :4, 4:],
    "bottom left": np.s_[:, 4:, :4],
    "bottom right": np.s_[:, 4:, 4:],
}
TRAINING, SHOWN, SPOILED_SHARE = 1000, 10, 0.25
PLAIN_AVERAGE = {"learn_weights": False, "n_clusters": 1, "reliability": False, "joint_view": False}


def spoiled_digits() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Images, labels, and which quarters are static."""
    data, rng = digits(), np.random.default_rng(0)
    order = rng.permutation(data.sizes["sample"])
    images = data["pixels"].to_numpy().reshape(-1, 8, 8)[order]
    spoiled = rng.random((len(images), 4)) < SPOILED_SHARE
    for quarter, chosen in zip(QUARTERS.values(), spoiled.T, strict=True):
        images[quarter][chosen] = rng.random((chosen.sum(), 4, 4))
    return images, data["label"].to_numpy()[order], spoiled


def views_of(images: np.ndarray) -> dict[str, np.ndarray]:
    return {name: images[quarter].reshape(len(images), -1) for name, quarter in QUARTERS.items()}


def draw(images: np.ndarray, spoiled: np.ndarray, trust: np.ndarray, caption: str) -> Figure:
    figure = Figure(figsize=(9, 2.9), layout="constrained")
    top, bottom = figure.subfigures(2)
    top.suptitle(
        "Each quarter of a digit is a view. Some are replaced by static, tinted red here.",
        x=0.005,
        ha="left",
    )
    title = "The trust that the model gives each quarter. It was never told which are spoiled."
    bottom.suptitle(title, x=0.005, ha="left")
    bottom.supxlabel(caption, x=0.005, ha="left", fontsize=10, color="#555555")
    rows, norm = (top.subplots(1, SHOWN), bottom.subplots(1, SHOWN)), Normalize(0, 1)
    for above, below, image, static, values in zip(*rows, images, spoiled, trust, strict=True):
        above.imshow(image, cmap="gray_r", vmin=0, vmax=1, extent=(0, 2, 2, 0))
        noise = np.where(np.kron(static.reshape(2, 2), np.ones((4, 4))), image, np.nan)
        above.imshow(noise, cmap="Reds", vmin=0, vmax=1, extent=(0, 2, 2, 0))
        below.imshow(values.reshape(2, 2), cmap="RdBu", norm=norm, extent=(0, 2, 2, 0))
        for at, value in enumerate(values):
            colour = "black" if 0.2 < value < 0.8 else "white"
            place = (at % 2 + 0.5, at // 2 + 0.5)
            below.text(*place, f"{value:.1f}", ha="center", va="center", color=colour, fontsize=9)
        for axes, line in ((above, "#999999"), (below, "white")):
            axes.set(xticks=[], yticks=[])
            axes.spines[:].set_color(line)
            axes.axhline(1, color=line, linewidth=1)
            axes.axvline(1, color=line, linewidth=1)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=Path("docs/img/trust.png"))
    args = parser.parse_args()
    images, labels, spoiled = spoiled_digits()
    seen, unseen = views_of(images[:TRAINING]), views_of(images[TRAINING:])
    images, truth, spoiled = images[TRAINING:], labels[TRAINING:], spoiled[TRAINING:]
    model, average = (
        LocalizedGPClassifier(random_state=0, **settings).fit(seen, labels[:TRAINING])
        for settings in ({}, PLAIN_AVERAGE)
    )
    trust = model.view_weights(unseen).sel(view=list(QUARTERS)).to_numpy()
    trust = trust / np.maximum(trust.max(axis=1, keepdims=True), 1e-300)
    # The first unseen sample of each digit with one or two spoiled quarters, whatever its trust.
    suitable = np.isin(spoiled.sum(axis=1), (1, 2))
    shown = [np.flatnonzero(suitable & (truth == digit))[0] for digit in range(SHOWN)]
    caption = (
        f"1.0 is a digit's most trusted quarter. Accuracy on {len(truth)} unseen digits: "
        f"{model.score(unseen, truth):.1%}; with equal trust, {average.score(unseen, truth):.1%}."
    )
    draw(images[shown], spoiled[shown], trust[shown], caption).savefig(args.out, dpi=130)
    print(caption)


if __name__ == "__main__":
    main()
