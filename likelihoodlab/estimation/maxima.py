"""The table of the distinct maxima that a search found."""

import numpy as np
import pandas as pd

from likelihoodlab.estimation.quantities import Quantities
from likelihoodlab.estimation.symmetry import least_costly, on_coordinates
from likelihoodlab.solvers import Solution
from likelihoodlab.solvers.diagnosing.regularity import is_stationary
from likelihoodlab.solvers.optimising.newton import newton
from likelihoodlab.solvers.searching.multistart import Listed

_SPURIOUS = "spurious: a broader maximum is higher without the few rows that favour this one most"


@np.errstate(all="ignore")
def table_of_maxima(
    quantities: Quantities, solution: Solution, listed: Listed | None
) -> pd.DataFrame:
    likelihood, count = quantities.likelihood, int(solution.has_maximum[0])
    x = solution.x[:count]
    values = solution.value[:count]
    reasons = ["the highest that is sound"] * count
    if listed is not None and len(listed.x):
        # A search also comes to rest on a plateau, or where two components coincide.
        is_kept = is_stationary(
            likelihood.problem, newton(likelihood.problem, listed.x, iterations=0)
        )
        others, theory = listed.x[is_kept], likelihood.theory
        if len(others) and theory.disorder(others).any():
            swaps = [on_coordinates(likelihood, swap) for swap in theory.relabellings()]
            others = least_costly(others, swaps, theory.disorder)
        x, values = np.vstack([x, others]), np.append(values, listed.value[is_kept])
        is_higher = listed.value[is_kept] > solution.value[0]
        causes = np.select(
            [~is_higher, listed.is_spurious[is_kept]], ["lower", _SPURIOUS], "not confirmed"
        )
        reasons += causes.tolist()
    about = {"log_likelihood": values, "chosen": np.arange(len(x)) < count, "reason": reasons}
    estimates = quantities(x) if len(x) else np.zeros((0, quantities.layout.size))
    table = pd.concat(
        [pd.DataFrame(about), pd.DataFrame(estimates, columns=quantities.layout.labels)], axis=1
    )
    return table.iloc[np.argsort(-values, kind="stable")].reset_index(drop=True)
