"""`fit`: from a model and data to a checked maximum-likelihood estimate."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pymc as pm

from likelihoodlab.arguments import Seed, check_choice, check_names, resolve_seed
from likelihoodlab.errors import ModelError, warn
from likelihoodlab.estimation.maximise import maximise
from likelihoodlab.estimation.quantities import Quantities
from likelihoodlab.estimation.result import Fit
from likelihoodlab.likelihood.compiled import Compiled
from likelihoodlab.likelihood.latent import refuse_latent_variables
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.solvers.solution import Fate


def fit(model=None, *, initvals=None, row_dim=None, potentials=None, parameters=None):
    likelihood = Likelihood.of(Compiled(model, potentials=potentials, row_dim=row_dim))
    refuse_latent_variables(likelihood, parameters or ())
    found = maximise(likelihood, initvals, 0)
    result = Fit(likelihood, Quantities.of(likelihood), *found)
    if result.solution.fate.max() >= Fate.EDGE:
        warn([result.message])
    return result
