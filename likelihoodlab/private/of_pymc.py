"""What PyMC has no public name for."""

from typing import Any

import pymc
from pytensor.graph.basic import Variable

from likelihoodlab.private import private

LKJCholeskyCovRV = private("pymc", pymc, "distributions.multivariate._LKJCholeskyCovRV")
# The tables of densities and of CDFs, by the class of a distribution's operation.
LOG_DENSITIES = private("pymc", pymc, "logprob.abstract._logprob")
LOG_CDFS = private("pymc", pymc, "logprob.abstract._logcdf")
_TRANSFORMS = private("pymc", pymc, "distributions.transforms._default_transform")


def default_transform(rv: Variable) -> Any:
    return _TRANSFORMS(rv.owner.op, rv)
