"""The objective of a model whose effects enter each row by one linear predictor."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
from pytensor.graph.basic import Variable

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, pieces
from likelihoodlab.likelihood.criterion import Criterion
from likelihoodlab.likelihood.graphs import sources_of
from likelihoodlab.likelihood.integrating.elimination import position_in_group
from likelihoodlab.likelihood.integrating.groups import Groups, by_variable
from likelihoodlab.likelihood.integrating.laplace_objective import LaplaceObjective
from likelihoodlab.likelihood.integrating.marginal import MarginalObjective, laplace_method
from likelihoodlab.likelihood.integrating.quadrature import MOST_DIMENSIONS
from likelihoodlab.likelihood.integrating.quadrature_objective import QuadratureObjective
from likelihoodlab.likelihood.integrating.several_modes import Peaks, is_cut_off, wide_starts
from likelihoodlab.likelihood.integrating.tilt import Tilt
from likelihoodlab.likelihood.linear import exact_score, rules, variances
from likelihoodlab.likelihood.linear.blocks import Blocks
from likelihoodlab.likelihood.linear.conditional import Conditional
from likelihoodlab.likelihood.linear.integral import Integral
from likelihoodlab.likelihood.linear.kenward_roger import Adjustment, KenwardRoger
from likelihoodlab.likelihood.linear.kernels import LinearKernels
from likelihoodlab.likelihood.linear.laplace import ENTRIES_AT_ONCE, Determinant, Laplace
from likelihoodlab.likelihood.linear.quadrature import (
    Accuracy,
    Quadrature,
    calibrated_factors,
    dimensions,
)
from likelihoodlab.likelihood.linear.recognition import LinearForm
from likelihoodlab.likelihood.linear.row_model import Layout, RowModel
from likelihoodlab.likelihood.proving.degrees import is_polynomial
from likelihoodlab.likelihood.proving.linearity import fixed_effects, has_one_latent_mode
from likelihoodlab.likelihood.reading.model_graph import ModelGraph
from likelihoodlab.solvers import Data

# The error that quadrature may leave in a log-likelihood, and in one that only guides a refit.
_ACCURACY, _REFIT_ACCURACY = 5e-7, 5e-4
# That in a rough search, which moves an estimate by less than a hundredth of a standard error.
_ROUGH_ACCURACY = 1e-2
# Until they are calibrated, the estimates of so small an error are at least this much too large.
_UNCALIBRATED = 10.0
# The groups of a new data set begin with the rule that this share of the fitted ones needed.
_SHARE_SERVED = 0.6
# A group usually needs this rule. Finding a mode takes about as long as this many evaluations.
_USUAL_LEVEL, _MODE_COST = 2, 10
# The most nodes of a group in a search from scattered starts.
_FEW_NODES = 150


class Structure(NamedTuple):
    form: LinearForm
    blocks: Layout
    loadings: list[Variable]
    is_quadratic: bool
    by_quadrature: bool


class Anchor(NamedTuple):
    """What one point tells of those near it: the modes, and the rules that the groups need."""

    modes: Array | None
    accuracy: Accuracy
    of_refits: Accuracy
    rough: Accuracy


class LinearObjective(MarginalObjective):
    """It raises `NeedsCompilingError` if NumPy cannot differentiate the rows one by one."""

    # Nothing else here is compiled, so importance sampling takes many times as long as the fit.
    worth_sampling = 0.5

    def __init__(
        self,
        graph: ModelGraph,
        row_dim: str | None,
        groups: Groups,
        structure: Structure,
        reml: bool,
        anchor: Anchor | None = None,
        tilt: Tilt | None = None,
        *,
        model: RowModel | None = None,
    ) -> None:
        super().__init__(graph, row_dim, groups, structure, reml, anchor, tilt)
        self._structure, self._tilt = structure, tilt
        self.form, self._blocks, self._loadings, is_quadratic, by_quadrature = structure
        self.criterion = Criterion(
            fixed_effects=fixed_effects(graph, is_quadratic) if reml else None
        )
        self.is_approximate = not (is_quadratic or by_quadrature)
        self.method = (
            "adaptive quadrature" if by_quadrature else laplace_method(is_quadratic, 0, tilt)
        )
        self._model = model or self._row_model()
        self._anchor = anchor or Anchor(
            None, *map(self._cold, (_ACCURACY, _REFIT_ACCURACY, _UNCALIBRATED * _ROUGH_ACCURACY))
        )
        self.cost = int(self._blocks.entries * (1 if is_quadratic else _MODE_COST))
        if by_quadrature:
            self.cost += len(self._blocks.rows) * rules.n_nodes(
                dimensions(self._small_blocks), _USUAL_LEVEL
            )

    @property
    def _small_blocks(self) -> Blocks:
        """The layout under quadrature."""
        return cast(Blocks, self._blocks)

    def _row_model(self) -> RowModel:
        graph, form, count = self.graph, self.form, len(self.graph.parameters)
        inputs = [*graph.parameters, form.predictor, *graph.inputs[count:]]
        outputs = [form.density, form.offset, *self._loadings, *graph.constraints]
        program, constants = self._compile(inputs, outputs, count + 1, lambda one: one, "rows")
        shape = form.predictor.type.shape
        return RowModel(program, self.parameters, self._blocks, shape, graph.data, constants)

    def _with(self, anchor: Anchor, tilt: Tilt | None) -> "LinearObjective":
        given = self.graph, self.row_dim, self.rows, self._structure, self.criterion.is_restricted
        other = LinearObjective(*given, anchor, tilt, model=self._model)
        if "constraints" in vars(self):
            other.constraints = self.constraints
        return other

    def coordinates_in(self, *graphs: Variable) -> Array:
        """Which coordinates belong to a parameter that any of these graphs uses."""
        found = np.zeros(self.space.size, bool)
        for parameter, block in zip(self.graph.parameters, self.graph.blocks, strict=True):
            found[self.parameters.slices[block.name]] = any(
                sources_of(g, [parameter]) for g in graphs
            )
        return found

    @property
    def is_quadratic(self) -> bool:
        return self._structure.is_quadratic

    @cached_property
    def spreads(self) -> Array:
        """Which coordinates set the spread of the effects."""
        priors = [one.density for one in self.graph.latents if not one.is_standard_normal]
        return self.coordinates_in(*self._loadings, *priors)

    @cached_property
    def has_shaped_effects(self) -> bool:
        """Whether a parameter such as a length scale does more than multiply some effects."""
        return not (self.chart or is_polynomial(self._loadings, self.graph.parameters, 1))

    @cached_property
    def latent_scales(self) -> Array:
        if self.chart or self.has_shaped_effects:
            return super().latent_scales
        return self.coordinates_in(*self._loadings) & self.space.has_lower & ~self.space.has_upper

    @cached_property
    def scales(self) -> Array | None:
        is_shared = np.any(self.spreads & self.coordinates_in(self.form.offset))
        is_linear = is_polynomial([self.form.offset], self.graph.parameters, 1)
        return self.spreads if is_linear and not is_shared else None

    def at_modes(self, x: Array, data: Data) -> tuple[Conditional, Array]:
        """The joint density at a batch of points, and the effects that maximise it."""
        given = self._given(x, data)
        return given, given.mode(self._start).v

    def is_concave_at(self, x: Array, data: Data) -> bool:
        """Whether no row curves upwards in its predictor at the mode, as an outlier's may."""
        given, modes = self.at_modes(x[None], data)
        return not np.any(given.derivatives(modes, (0, 0))[0] > 0)

    @cached_property
    def _determinant(self) -> Determinant:
        moving = self.coordinates_in(self.form.density, *self._loadings) | self.is_approximate
        return Determinant(self.criterion.fixed_effects, moving, self.space.bounded)

    @cached_property
    def kernels(self) -> LinearKernels:
        shares = self.rows.sizes / self.rows.sizes.sum()
        return LinearKernels(
            self._model, self._blocks, self._integral, self._tilt, shares, self.is_quadratic
        )

    @property
    def _start(self) -> Array | None:
        return self._anchor.modes

    def _given(self, x: Array, data: Data) -> Conditional:
        return Conditional(self._model, self._blocks, self._structure.is_quadratic, x, data)

    def _integral(
        self, x: Array, weights: Array, data: Data, order: int, is_refit: bool, start: Array | None
    ) -> Integral:
        given = self._given(x, data)
        is_own = self._start is not None and self._is_fitted(data)
        start = self._start if is_own else start
        if not self._structure.by_quadrature:
            determinant = self._determinant._replace(
                is_rough=is_refit or self.accuracy >= _REFIT_ACCURACY
            )
            return Laplace(given, weights, determinant, start, needs_slopes=order > 0)
        accuracy = self._anchor.of_refits if is_refit else self._anchor.accuracy
        if not is_own:
            levels = accuracy.first_levels
            usual = np.quantile(levels, _SHARE_SERVED, axis=1, method="lower", keepdims=True)
            accuracy = accuracy._replace(first_levels=np.broadcast_to(usual, levels.shape))
        return Quadrature(given, weights, accuracy, order, start)

    def _is_fitted(self, data: Data) -> bool:
        """Whether these are the model's own responses, and not simulated ones."""
        return all(
            len(a) == 1 and np.array_equal(a[0], b)
            for a, b in zip(data[:1], self.graph.data, strict=False)
        )

    def _cold(self, error: float) -> Accuracy:
        """The accuracy that allows this error in all, with nothing known of the groups."""
        if not self._structure.by_quadrature:
            return Accuracy(error, np.zeros(0, int), np.zeros(0))
        count, size = len(self._small_blocks.groups.starts), dimensions(self._small_blocks)
        # An effect that is not normal may have a long tail, which no Hermite rule would notice.
        has_tails = error <= _ACCURACY and not self._small_blocks.prior.all()
        first = np.full((size, count), rules.first_trapezoidal(size) if has_tails else 0)
        return Accuracy(error / count, first, np.ones(rules.n_rules(size)))

    @property
    def accuracy(self) -> float:
        """Laplace's formula is held to the same, and its coarse form has a rougher Hessian."""
        n_groups = len(self._small_blocks.groups.starts) if self._structure.by_quadrature else 1
        return self._anchor.accuracy.tolerance * n_groups

    @cached_property
    def coarse(self) -> "LinearObjective":
        return self._with(self._anchor._replace(accuracy=self._anchor.of_refits), self._tilt)

    @cached_property
    def rough(self) -> "LinearObjective":
        return self._with(Anchor(self._start, *[self._anchor.rough] * 3), self._tilt)

    @property
    def with_few_nodes(self) -> "LinearObjective | None":
        """The rough one without its finer rules, which points far from a maximum would need."""
        if not self._structure.by_quadrature:
            return None
        last = rules.finest_within(dimensions(self._small_blocks), _FEW_NODES)
        accuracy = self._anchor.rough._replace(last_level=last)
        return self._with(Anchor(None, *[accuracy] * 3), self._tilt)

    @np.errstate(all="ignore")
    def anchored_at(self, x: Array, data: Data) -> "LinearObjective":
        if self._structure.is_quadratic:
            return self
        given, ones = self._given(x[None], data), np.ones((1, self.rows.size))
        modes = given.mode(self._start).v
        accuracies = [*map(self._cold, (_ACCURACY, _REFIT_ACCURACY, _ROUGH_ACCURACY))]
        if self._structure.by_quadrature:
            factors = calibrated_factors(given, ones, accuracies[0].tolerance)
            for i, (tolerance, first, *_) in enumerate(accuracies):
                found = Quadrature(given, ones, Accuracy(tolerance, first, factors), 0, modes)
                accuracies[i] = Accuracy(tolerance, found.levels, factors)
            # A refit that needs far finer rules than the fit is one whose variance runs away.
            last = max(
                accuracies[0].first_levels.max(),
                rules.first_trapezoidal(dimensions(self._small_blocks)),
            )
            last = min(last + 1, len(factors) - 1)
            accuracies[1:] = [one._replace(last_level=last) for one in accuracies[1:]]
        return self._with(Anchor(modes, *accuracies), self._tilt)

    @np.errstate(all="ignore")
    def with_all_modes(self, x: Array, data: Sequence[Array]) -> MarginalObjective | None:
        if not self._structure.by_quadrature or has_one_latent_mode(self.graph):
            return None
        given, blocks = self._given(x[None], tuple(a[None] for a in data)), self._small_blocks

        def density(v: Array) -> Array:
            return given.height(v, *given.derivatives(v, ()))

        def climb(start: Array | None) -> Peaks:
            v, factor, gain = given.mode(start)
            log_mass = density(v) - blocks.sum_slots(factor.half_log_determinants)
            return Peaks(v, np.where(gain < tol.SLIGHT, log_mass, -np.inf))

        largest = self.rows.most_entries(False)
        size = min(largest, MOST_DIMENSIONS) if blocks.links else blocks.width
        starts = wide_starts(size)[:, position_in_group(blocks.unit_of_slot) % size]
        if not is_cut_off(climb(self._start), map(climb, starts[:, None, None]), density).any():
            return None
        if largest <= MOST_DIMENSIONS:
            return QuadratureObjective(self.graph, self.row_dim, self.rows, has_several_modes=True)
        # No rule covers every mode of so many effects. Laplace's method has its own check of them.
        structure = self._structure._replace(by_quadrature=False)
        return LinearObjective(self.graph, self.row_dim, self.rows, structure, reml=False)

    def with_draws(self, draws: int) -> LaplaceObjective:
        return LaplaceObjective(self.graph, self.row_dim, self.rows, False, False, draws)

    def with_tilt(self, tilt: Tilt) -> "LinearObjective":
        return self._with(self._anchor, tilt)

    def _laplace(self, x: Array, data: Sequence[Array]) -> Laplace:
        given = self._given(x[None], tuple(a[None] for a in data))
        ones = np.ones((1, self.rows.size))
        return Laplace(given, ones, self._determinant, self._start)

    def check(
        self, x: Array, data: Sequence[Array], weights: Array, run: int
    ) -> tuple[Array, bool]:
        laplace = self._laplace(x, data)
        others = exact_score.units_with_other_modes(laplace, run)
        return exact_score.exact_scores(laplace, weights, run), bool(np.any(others & (weights > 0)))

    @np.errstate(all="ignore")
    def given_latent(self, x: Array, data: Data) -> list[Array]:
        slots, count = self._blocks.slot_of_entry, max(map(len, (x, *data)))
        found = np.zeros((count, len(slots)))
        for part in map(np.array, pieces(count, self._blocks.entries, ENTRIES_AT_ONCE)):
            points, *own = (a if len(a) == 1 else a[part] for a in (x, *data))
            modes = self._given(points, tuple(own)).mode(self._start).v
            found[part] = np.where(slots < 0, 0.0, modes[:, 0, slots])
        return list(by_variable(self.graph, found).values())

    def modes(self, x: Array, data: Sequence[Array]) -> list[Array]:
        return [mode[0] for mode in self.given_latent(x[None], tuple(a[None] for a in data))]

    def conditional_variances(
        self, functions: Sequence[Variable], x: Array, data: Sequence[Array]
    ) -> Array:
        factor, (modes, fixed) = self._laplace(x, data).factor, self.point(x, data)
        found = [variances.of_function(factor, self.graph, f, modes, fixed) for f in functions]
        known = [one for one in found if one is not None]
        if len(known) < len(found):
            return super().conditional_variances(functions, x, data)
        return np.concatenate(known)

    def kenward_roger(self, x: Array, inside: Array, data: Data) -> Adjustment | None:
        if not self._blocks.prior.all():
            return None
        given = self._given(x, data), self._given(inside, data)
        return KenwardRoger(*given, np.asarray(self.criterion.fixed_effects)).adjustment()

    def conditional_factor(self, entries: Array, x: Array, data: Sequence[Array]) -> Array:
        return variances.square_factor(self._laplace(x, data).factor, entries)
