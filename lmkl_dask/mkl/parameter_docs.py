"""What the parameters mean that several classical methods have. Each describes its others."""

from lmkl_dask.estimators.parameter_docs import COMMON

CLASSICAL = COMMON | {
    "scaling": '"auto" standardises where the kernel allows it. Otherwise "none", or steps joined '
    "by +, from sqrt, standard, pareto, damp and unit. `{view: scaling}` sets views apart.",
    "missing": 'A missing view is an "error", or is filled with the training "mean".',
    "min_gain": "The log evidence that a new vector or kernel must add. The published 0 overfits "
    "where many columns gain a little by chance.",
    "validation_fraction": "The share of the samples that is held out to judge the fit.",
    "C": "The cost of an error. A smaller one gives a smoother model.",
    "epsilon": 'Errors up to this, in the target\'s units, cost nothing. "auto" is a tenth of its '
    "deviation.",
}
