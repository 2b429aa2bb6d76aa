"""What all plots share: the figure, its colours, and the way that users' text gets onto it."""

import io
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from lmkl_dask.arrays import Array

WIDTH = 9.0
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#6a3d9a")
"""They stay apart for colour-blind readers."""
GREY = "#a6a6a6"

_LONGEST_NAME, _CONTEXT = 28, 5
_MOST_WRITTEN_COLUMNS = 16


class Plot(Figure):
    """Jupyter shows a plain figure only after pyplot, with its global state, has been imported."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def new_figure(height: float, width: float = WIDTH) -> Figure:
    return Plot(figsize=(width, height), layout="constrained")


def rows_height(count: int) -> float:
    """Of a figure with a line of text for each of `count` rows."""
    return 1.3 + count * (0.36 if count <= 12 else 0.22)


def plain(name: object) -> str:
    """A user's name as a short label, which matplotlib does not read as a formula."""
    text = "".join(char if char.isprintable() else " " for char in str(name))
    if len(text) > _LONGEST_NAME:
        # Paths and numbered names differ at their ends.
        text = f"{text[: _LONGEST_NAME // 2 - 1]}…{text[-_LONGEST_NAME // 2 :]}"
    return text.replace("$", r"\$")


def distinct(names: Iterable[object]) -> list[str]:
    """As `plain`. Where that would make two names alike, their common start and end are cut."""
    texts = [str(name) for name in names]
    if len({plain(text) for text in texts}) < len(set(texts)):
        start = _common_length(texts)
        end = _common_length([text[start:][::-1] for text in texts])
        cuts = (text[max(start - _CONTEXT, 0) : len(text) - end + _CONTEXT] for text in texts)
        texts = [f"…{cut}…" for cut in cuts]
    return [plain(text) for text in texts]


def _common_length(texts: list[str]) -> int:
    alike = [len(set(chars)) == 1 for chars in zip(*texts, strict=False)]
    return [*alike, False].index(False)


def tidy(axes: Axes, title: str = "") -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_title(title, loc="left", fontsize=11)
    return axes


def name_rows(axes: Axes, names: Iterable[object]) -> None:
    """The first on top."""
    labels = distinct(names)
    axes.set_yticks(range(len(labels)), labels, fontsize=9)
    axes.set_ylim(len(labels) - 0.5, -0.5)


def name_columns(axes: Axes, names: Iterable[object]) -> None:
    labels = distinct(names)
    upright = len(labels) * max(map(len, labels)) <= 48
    axes.set_xticks(range(len(labels)), labels, fontsize=9, rotation=0 if upright else 90)


def percent() -> FuncFormatter:
    return FuncFormatter(lambda share, _: f"{100 * share:g}%")


def share_grid(
    axes: Axes,
    shares: Array,
    rows: Sequence[Any],
    columns: Sequence[Any],
    written: Array | None = None,
) -> None:
    """A heat map. Its cells hold `written`, by default the percentages, or it has a colour bar."""
    top = max(float(shares.max()), 1e-9)
    image = axes.imshow(
        shares, cmap=colormaps["Blues"], vmin=0, vmax=top, aspect="auto", interpolation="none"
    )
    name_rows(axes, rows)
    name_columns(axes, columns)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    if len(columns) > _MOST_WRITTEN_COLUMNS and written is None:
        axes.figure.colorbar(image, ax=axes, format=percent(), fraction=0.03, pad=0.01)
        return
    for row, column in np.argwhere(shares > 0):
        share = shares[row, column]
        text = f"{share:.{int(top < 0.1)}%}" if written is None else str(written[row, column])
        colour = "white" if share > 0.6 * top else "black"
        axes.text(column, row, text, ha="center", va="center", fontsize=8, color=colour)
