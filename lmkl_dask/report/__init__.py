"""Plots of what a model learned, and the report that gathers them on one page."""

from lmkl_dask.report.page import write_report
from lmkl_dask.report.score_plots import (
    plot_calibration,
    plot_comparison,
    plot_confusion,
    plot_predictions,
)
from lmkl_dask.report.trust_plots import plot_least_trusted, plot_trust_map
from lmkl_dask.report.weight_plots import (
    plot_cluster_classes,
    plot_convergence,
    plot_patch_weights,
    plot_weights,
)

__all__ = [
    "plot_calibration",
    "plot_cluster_classes",
    "plot_comparison",
    "plot_confusion",
    "plot_convergence",
    "plot_least_trusted",
    "plot_patch_weights",
    "plot_predictions",
    "plot_trust_map",
    "plot_weights",
    "write_report",
]
