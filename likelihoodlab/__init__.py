from likelihoodlab.errors import DataError, FitWarning, ModelError
from likelihoodlab.estimation.fit import fit
