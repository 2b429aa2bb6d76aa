"""What each parameter means. The estimators' docstrings, and so the reference, are made of it."""

import inspect
import textwrap
from collections.abc import Callable, Mapping
from typing import TypeVar

_Class = TypeVar("_Class", bound=type)

COMMON = {
    "views": "The column groups of a 2-D X, as `{name: slice or list}`. By default X is one view.",
    "kernels": 'One kernel or `{view: kernel}`: a name such as "rbf", "linear", "chi2" or '
    '"precomputed", a table with a `kind`, or an object of `lmkl_dask.kernels`. A list puts '
    'several on a view. By default the kernel that the data asks for, or else "rbf", '
    "whose shape the Gaussian process may change.",
    "scaling": '"auto" chooses for each view. Otherwise "none", or steps joined by +, from sqrt, '
    "standard, pareto, damp and unit. `{view: scaling}` sets views apart.",
    "normalize_kernels": "Bring all kernels to one scale, so that their weights can be compared.",
    "memory_budget": 'The most memory that the fit may take, such as "8 GiB".',
    "store": "Where the Gram tensor is kept, as Zarr. One that holds other data is rebuilt.",
    "tile_size": "The side of a tile of the kernel matrix. It changes only speed and rounding.",
    "max_iter": "The most iterations.",
    "random_state": "The seed of all random choices. Commands and jobs take 0 by default.",
    "verbose": 'Show progress on standard error. "auto" does so after the first seconds.',
    "class_weight": '"balanced" makes all classes count alike, however few labels some have. Set '
    "it when rare classes matter as much as common ones. `{class: factor}` gives your own weights.",
}

GAUSSIAN_PROCESS = COMMON | {
    "scaling": f'{COMMON["scaling"]} Only with "auto" are columns weighed by their relevance.',
    "recipe": '"auto", or "paper" for the model as published. It fills in parameters left None.',
    "n_clusters": "How many regions of the data get their own weights. 1 gives global weights.",
    "clustering": '"kmeans" or "spectral", in the joint space of all views. With "sample", every '
    "learning sample has its own weights, and a new sample takes those of the nearest.",
    "soft_clusters": "Let a sample belong to all clusters, by its distance to each.",
    "rank": "The length of a sample's weight vector for one view.",
    "joint_view": 'Add the geometric mean of the exponential kernels as a view, named "joint".',
    "reliability": "Let the trust in a view of a sample follow how typical that view looks, and "
    "how well it agrees with the others. This is what finds spoiled views.",
    "learn_weights": "False keeps all views at equal weights.",
    "shrinkage": "Draw the weights towards the plain average, by a prior.",
    "alpha_prior": "The paper's λ: the strength of a penalty 1 / α², which keeps weights from 0.",
    "widths": 'Kernel widths are "learned", "fixed", or scaled together by "cv" (leave-one-out).',
    "noise": 'The variance σ² of an observation, or "learned".',
    "objective": 'What learning minimises: the "loo" (leave-one-out) loss, or the negative log '
    'marginal "likelihood".',
    "center_targets": "Centre and scale the targets. Otherwise classes are +1 and -1. For "
    "regression it is on in both recipes.",
    "intercept": "Add a constant to the kernel, so that the mean is estimated too.",
    "adapt_to_missing": "Predict a sample that lacks views as one whose views are known to have "
    "failed. Otherwise their gates are only set to 0.",
    "failure_rate": 'The chance that a new sample has a failed view. "auto" is 0.3, and 0 under '
    'recipe="paper". With 0, every view that is there is taken as sound.',
    "unlabelled_weight": "How much the soft labels of unlabelled samples count, from 0 to 1, or "
    '"learned" from held-out labels. With 0, rows without a label are left out, and the '
    "`unlabelled` samples of `fit` only join the clustering.",
    "solver": '"exact" (Cholesky), "iterative" (conjugate gradients), "regions" (landmarks and '
    'regions, in time linear in N), "nystrom" (landmarks alone), or "auto": the fastest way to the '
    "exact answer that fits the memory and the time, and else regions.",
    "time_budget": 'How long the fit may take, in seconds or such as "10 min". It returns the best '
    'model that this time allows, or is refused at the start. Without one, solver="auto" takes '
    "regions where the exact solve would need over an hour.",
    "device": '"cpu", or through PyTorch "cuda" or "torch:cpu", for the solvers "iterative" and '
    '"regions" and for prediction. A loaded model starts on "cpu".',
    "n_landmarks": 'How many landmarks "regions" and "nystrom" take. A region has four times as '
    'many samples. "auto" takes 1,024 and 8,192, or what fits the memory and the time.',
    "learn_samples": 'On how many samples the weights are learned: "auto", "all" or a number. '
    "The final solve uses all samples.",
    "precision": 'Of the final solve: "float64", "float32", or "int8", which is float32 with the '
    'views rounded to 8 bits where that does no harm. "auto" takes "int8" for large problems, '
    "and float64 where float32 proves too coarse. Learning uses float32 only where the solve does.",
    "keep_factor": "True saves the Cholesky factor, for exact variances at any size. False takes "
    "variances from landmarks. With None, a small model makes its factor again when needed.",
    "allow_absent_views": "In prediction, treat a view that the data lacks altogether as missing.",
    "max_iter": "The most iterations of learning. 0 keeps the starting weights.",
    "tol": "Learning stops when an iteration lowers the loss per sample by less than this. "
    "On 1,200 samples or more, it stops when all that is left to gain is three times this.",
    "likelihood": '"gaussian" regresses on the labels. "probit" is slower, and for small sets.',
}

MAIN_SETTINGS = (
    "class_weight",
    "time_budget",
    "memory_budget",
    "unlabelled_weight",
    "failure_rate",
    "kernels",
    "solver",
    "precision",
    "device",
    "random_state",
)
"""Those that `--help` and the reference lead with."""


def documented(descriptions: Mapping[str, str]) -> Callable[[_Class], _Class]:
    """Ends a class's docstring with those of its parameters that are in `descriptions`."""

    def extend(cls: _Class) -> _Class:
        lines = [inspect.cleandoc(cls.__doc__ or ""), "", "Parameters", "----------"]
        for name, parameter in inspect.signature(cls).parameters.items():
            if name in descriptions:
                lines.append(f"{name} : default={parameter.default!r}")
                lines += [f"    {line}" for line in textwrap.wrap(descriptions[name], 84)]
        cls.__doc__ = "\n".join(lines)
        return cls

    return extend
