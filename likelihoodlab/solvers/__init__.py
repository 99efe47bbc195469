"""Maximise one problem or a batch, and diagnose the result. Knows only arrays and callables.

docs/numerics.md describes the methods and defines the terms. The names below are all that the
layers above `estimation` may use.
"""

from likelihoodlab.solvers.diagnosing.spurious import has_narrowed
from likelihoodlab.solvers.diagnosing.unbounded_edges import edge_exponent
from likelihoodlab.solvers.face import Face
from likelihoodlab.solvers.optimising.active_set import free_directions
from likelihoodlab.solvers.optimising.damped_newton import damped_newton
from likelihoodlab.solvers.optimising.nonsmooth import central_path
from likelihoodlab.solvers.optimising.penalties import ProximalPenalty
from likelihoodlab.solvers.optimising.whitening import whiten
from likelihoodlab.solvers.problem import Data, Derivatives, Problem, Quadratic
from likelihoodlab.solvers.refitting.charted import chart_of, in_chart
from likelihoodlab.solvers.refitting.from_starts import quick_refit
from likelihoodlab.solvers.refitting.warm_start import Care, WarmStart
from likelihoodlab.solvers.solution import Diagnosis, Solution, Status
from likelihoodlab.solvers.space import Space

__all__ = [
    "Care",
    "Data",
    "Derivatives",
    "Diagnosis",
    "Face",
    "Problem",
    "ProximalPenalty",
    "Quadratic",
    "Solution",
    "Space",
    "Status",
    "WarmStart",
    "central_path",
    "chart_of",
    "damped_newton",
    "edge_exponent",
    "free_directions",
    "has_narrowed",
    "in_chart",
    "quick_refit",
    "whiten",
]  # fmt: skip
