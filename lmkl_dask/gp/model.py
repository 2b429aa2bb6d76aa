"""A fitted model: all that prediction needs, and what is reported of the fit."""

from dataclasses import dataclass
from typing import Annotated

from lmkl_dask.gp.fusion.model import Fusion
from lmkl_dask.gp.kernel import LocalizedKernel
from lmkl_dask.gp.learning.summary import Summary
from lmkl_dask.gp.likelihoods import Likelihood
from lmkl_dask.gp.plan import Plan
from lmkl_dask.gp.solvers.posterior import Posterior
from lmkl_dask.storage.schema import Stored


@dataclass(frozen=True)
class Model(Stored, kind="gaussian_process"):
    kernel: Annotated[LocalizedKernel, "kernel"]
    likelihood: Annotated[Likelihood, "likelihood"]
    posterior: Annotated[Posterior, "posterior"]
    summary: Annotated[Summary, "summary"]
    plan: Annotated[Plan, "plan"]
    fusion: Annotated[Fusion | None, "fusion"] = None
