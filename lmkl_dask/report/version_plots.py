"""How a retraining folder's scores and trust went over its versions."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lmkl_dask.report.canvas import COLOURS, GREY, distinct, new_figure, percent, tidy
from lmkl_dask.runs.retraining.versions import Version


def draw_versions(versions: list[Version]) -> Figure:
    figure, metric = new_figure(5.2), versions[-1]["metric"]
    above, below = figure.subplots(2, sharex=True)
    numbers = [one["version"] for one in versions]
    scores = pd.Series([one["scores"].get(metric) for one in versions], numbers, float)
    promoted = [one["outcome"] == "promoted" for one in versions]
    above.plot(scores[promoted], "o-", color=COLOURS[0], label="promoted")
    if len(rejected := scores.drop(scores.index[promoted])):
        above.plot(rejected, "x", color=COLOURS[5], label="rejected")
    current = scores[[one["current"] for one in versions]]
    above.plot(current, "o", color="black", fillstyle="none", markersize=12, label="current")
    beside: dict[str, Any] = {
        "frameon": False,
        "loc": "upper left",
        "bbox_to_anchor": (1, 1),
        "fontsize": 9,
    }
    tidy(above, f"{metric.replace('_', ' ').capitalize()} on the holdout").legend(**beside)

    trust = pd.DataFrame([one["trust"] for one in versions], numbers)
    leading = list(trust.mean().nlargest(len(COLOURS)).index)
    for view in trust.columns.drop(leading):
        below.plot(trust[view], color=GREY, linewidth=0.6)
    pairs = zip(leading, COLOURS, strict=False)
    lines = [below.plot(trust[view], "o-", color=colour)[0] for view, colour in pairs]
    tidy(below, "Share of the trust").legend(lines, distinct(leading), **beside)
    below.set(xlabel="version", ylim=(0, None))
    below.yaxis.set_major_formatter(percent())
    below.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure
