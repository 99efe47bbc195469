"""What a fit reports: parameters, deterministics and derived values, as functions of a point."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd

from likelihoodlab import differences
from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, pieces
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.functions import Computed, Derived
from likelihoodlab.estimation.layout import Layout
from likelihoodlab.estimation.origin import Origin
from likelihoodlab.likelihood.graphs import sources_of
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.models.levels import with_levels
from likelihoodlab.solvers import Diagnosis, Face, Solution

_ENTRIES_AT_ONCE = 2**19
# The share of its size by which a coordinate is moved, to see what depends on it.
_PROBE_STEP = 0.0137


@dataclass(frozen=True, eq=False)
class Quantities:
    """The variables of `layout` are the chosen ones. `select` reaches all the others."""

    likelihood: Likelihood
    layout: Layout
    derived: Mapping[str, Computed] = field(default_factory=dict)
    # Single entries that were chosen by label, such as "beta[age]": their variable and position.
    entries: Mapping[str, tuple[str, int]] = field(default_factory=dict)
    origin: Origin = field(default_factory=Origin)

    @classmethod
    def of(cls, likelihood: Likelihood, **labels: Any) -> "Quantities":
        graph = likelihood.graph
        shapes = {name: block.shape for name, block in likelihood.parameters.blocks.items()}
        shapes |= {name: () for name, one in graph.deterministics.items() if one.ndim == 0}
        shapes |= {name: (len(graph.coords[f"{name}_term"]),) for name in graph.also_shown}
        return cls(likelihood, Layout(shapes, graph.dims, graph.coords, **labels))

    @property
    def known(self) -> list[str]:
        likelihood = self.likelihood
        return [*likelihood.parameters.blocks, *likelihood.graph.deterministics, *self.derived]

    def _shape(self, name: str) -> tuple[int, ...]:
        if name in self.derived:
            return self.derived[name].shape
        if name in self.likelihood.parameters.blocks:
            return self.likelihood.parameters.blocks[name].shape
        start = {k: value[None] for k, value in self.likelihood.graph.start.items()}
        return self.likelihood.objective.deterministic(name, start, self.likelihood.data).shape[1:]

    def select(
        self, names: str | Iterable[str] | None, argument: str = "var_names"
    ) -> "Quantities":
        if names is None:
            return self
        shapes, entries, known = {}, {}, self.known

        @cache
        def positions_in(whole: str) -> dict[str, int]:
            labels = self.layout.labels_of(whole, self._shape(whole)) if whole in known else []
            return {label: k for k, label in reversed(list(enumerate(labels)))}

        for name in [names] if isinstance(names, str) else names:
            if name in known:
                shapes[name] = self._shape(name)
                continue
            if name not in (positions := positions_in(whole := str(name).partition("[")[0])):
                raise ModelError(
                    f"`{argument}` names {name!r}, which is not in this result. "
                    f"Choose from {sorted(positions, key=positions.__getitem__)[:20] or known}."
                )
            shapes[name], entries[name] = (), (whole, positions[name])
        if not shapes:
            raise ModelError(f"`{argument}` is empty. Choose from {self.known}.")
        return replace(self, layout=self.layout.with_shapes(shapes), entries=entries)

    def adding(self, functions: Mapping[str, Any], x: Array) -> "Quantities":
        """More quantities, each of which may use those before it. `x` is a typical point."""
        grown = self
        for name, function in functions.items():
            derived = (
                function if isinstance(function, Computed) else grown._derive(name, function, x)
            )
            layout = grown.layout.adding(name, derived.shape, derived.axes)
            grown = replace(grown, layout=layout, derived={**grown.derived, name: derived})
        return grown

    def straightened(self) -> "Quantities":
        """With each chosen one in a form that suits a test. See `Computed.straightened`."""
        chosen = {k: v.straightened() for k, v in self.derived.items() if k in self.variables}
        return replace(self, derived={**self.derived, **chosen})

    def _derive(self, name: str, function: Callable[..., Any], x: Array) -> Derived:
        def axes_of(argument: str) -> dict[str, pd.Index]:
            axes = self.layout.axes(argument, self._shape(argument))
            return {dim: pd.Index(labels) for dim, labels in axes.items()}

        values = _Values(self, x[None])
        function = _given_the_distribution(function, self.likelihood)
        derived = Derived.of(name, function, self.known, lambda k: values[k][0], axes_of)
        for other in (k for k in derived.arguments if k in self.derived):
            if self.derived[other].latent_factor is not None:
                raise ModelError(
                    f"`{name}` uses {other!r}, a prediction for known groups, whose uncertainty "
                    "`derive` cannot carry. Give the whole function to `predict`."
                )
        return derived

    @cached_property
    def latent_factor(self) -> Array | None:
        """That of `Computed` for the chosen entries, or None if none of them has one."""
        names = [self.entries.get(name, (name,))[0] for name in self.layout.shapes]
        factors = {k: self.derived[k].latent_factor for k in names if k in self.derived}
        if not (widths := {f.shape[1] for f in factors.values() if f is not None}):
            return None

        def padded(name: str) -> Array:
            found = np.zeros((max(widths), int(np.prod(self._shape(name)))))
            if (factor := factors.get(name)) is not None:
                found[: factor.shape[1]] = factor.T
            return found

        return self._gather(padded).T

    def __call__(self, x: Array) -> Array:
        """The chosen entries at a batch of points, over (point, entry)."""
        values = _Values(self, x)
        return self._gather(lambda name: values[name].reshape(len(x), -1))

    def confined(self, x: Array) -> Array:
        """The entries at points that may lie beyond the last coordinates that floats can take."""
        return self(self.likelihood.parameters.space.confine(x))

    def at_faces(self, values: Array, faces: Array, x: Array) -> None:
        """Put in the limit of each function, for those of some solutions that lie on a face."""
        members: dict[Face, list[int]] = defaultdict(list)
        for i in np.flatnonzero(faces.astype(bool) & (self.coordinate < 0).any()).tolist():
            members[faces[i]].append(i)
        for face, own in members.items():
            found = face.limits_of(self.confined, x[own], self.limits)
            values[own] = np.where(self.coordinate < 0, found, values[own])

    def each_own(self, points: Array, entry: Array) -> Array:
        """For points over (task, point, coordinate), the one entry that each task names."""
        found, each = np.empty(points.shape[:2]), points.shape[1]
        for name, own in self.layout.slices.items():
            whole, first = self.entries.get(name, (name, 0))
            tasks = np.flatnonzero((entry >= own.start) & (entry < own.stop))
            for part in pieces(len(tasks), each * self.size_of(whole), _ENTRIES_AT_ONCE):
                values = _Values(self, np.concatenate(points[tasks[part]]))
                index = np.repeat(first + entry[tasks[part]] - own.start, each)
                found[tasks[part]] = values.one_each(whole, index).reshape(len(part), each)
        return found

    def _gather(self, of_variable: Callable[[str], Array]) -> Array:
        if len(self.entries) > 1:
            of_variable = cache(of_variable)
        parts = [
            of_variable(self.entries[name][0]).take([self.entries[name][1]], axis=-1)
            if name in self.entries
            else of_variable(name)
            for name in self.layout.shapes
        ]
        return np.concatenate(parts, axis=-1)

    def _of_blocks(self, of_block: Callable[[Any], Any], otherwise: float) -> Array:
        blocks = self.likelihood.parameters.blocks
        return self._gather(
            lambda name: np.broadcast_to(
                of_block(blocks[name]) if name in blocks else otherwise, self._shape(name)
            ).ravel()
        )

    @cached_property
    def coordinate(self) -> Array:
        """The coordinate that each entry is, or -1 for an entry that is not simply one."""
        slices = self.likelihood.parameters.slices
        return self._of_blocks(
            lambda b: np.r_[slices[b.name]].reshape(b.shape) if b.elementwise else -1, -1
        )

    @cached_property
    def is_parameter(self) -> Array:
        """Whether each entry is that of a parameter, and not a function of them."""
        return self._of_blocks(lambda block: True, False).astype(bool)

    @cached_property
    def variables(self) -> list[str]:
        """The name of the variable that each entry belongs to."""
        slices = self.layout.slices.items()
        return [
            self.entries.get(k, (k,))[0]
            for k, part in slices
            for _ in range(part.stop - part.start)
        ]

    @cached_property
    def positions(self) -> Array:
        """The flat index of each entry within its variable."""
        return self._gather(lambda name: np.arange(self.size_of(name)))

    @property
    def width(self) -> int:
        """About how many numbers are worked out for each point."""
        names = {self.entries.get(name, (name,))[0] for name in self.layout.shapes}
        return sum(self.derived.get(name, Computed).width for name in names)

    def size_of(self, name: str) -> int:
        return int(np.prod(self._shape(name)))

    @cached_property
    def limits(self) -> Array:
        """The known range of each entry, over (entry, end)."""
        blocks = self.likelihood.parameters.blocks

        def ends(name: str) -> Array:
            own = self.derived.get(name, Computed).limits
            pair = blocks[name].limits() if name in blocks else own
            return np.array(
                [np.broadcast_to(end, self._shape(name)).ravel() for end in pair], float
            )

        return self._gather(ends).T

    @cached_property
    def null_values(self) -> Array:
        """What a table tests each entry against. That is zero for a coordinate of either sign."""
        own = self._gather(
            lambda k: np.full(self.size_of(k), self.derived.get(k, Computed).null_value)
        )
        return np.where(
            (self.coordinate >= 0) & (self.limits[:, 0] < 0) & (self.limits[:, 1] > 0), 0.0, own
        )

    def _parameters_of(self, name: str) -> set[str]:
        """The parameters that a variable is written in terms of."""
        graph = self.likelihood.graph
        if name in self.derived:
            return set().union(*map(self._parameters_of, self.derived[name].arguments))
        if name in graph.deterministics:
            return {one.name for one in sources_of(graph.deterministics[name], graph.parameters)}
        return {name}

    @cached_property
    def sole_parameters(self) -> dict[str, str]:
        """By label, the scalar parameter of each entry that is a function of it alone."""
        blocks = self.likelihood.parameters.blocks
        found: dict[str, str] = {}
        for name in self.layout.shapes:
            whole = self.entries.get(name, (name,))[0]
            if whole not in blocks and len(sources := self._parameters_of(whole)) == 1:
                [source] = sources
                if blocks[source].shape == () and blocks[source].elementwise:
                    found |= dict.fromkeys(self.layout.labels_of(name), source)
        return found

    @np.errstate(all="ignore")
    def depends_on(self, x: Array) -> Array:
        """Which coordinates move each entry, over (entry, coordinate), judged near one point."""
        space = self.likelihood.parameters.space
        direct = self.coordinate[:, None] == np.arange(space.size)
        if (self.coordinate >= 0).all():
            return direct
        x = np.nan_to_num(x)
        central = np.where(space.bounded, np.clip(x, -8, 8), x)
        step = np.where(space.integer, 1.0, _PROBE_STEP * space.magnitude(x))
        # The second point is off any plateau, and has none of the first one's zeros or ties.
        aside = central + step * ~space.integer * np.sin(np.arange(1, space.size + 1))
        here, there = (self(np.concatenate([at[None], at + np.diag(step)])) for at in (x, aside))
        # An estimate that is zero but for rounding has no size from which to take a step.
        wide = self(np.concatenate([central[None], central + np.diag(np.fmax(step, _PROBE_STEP))]))
        is_differenced = any(one.is_differenced for one in self.derived.values())
        rounding = tol.AS_TYPED / 10 if is_differenced else tol.LAST_DIGITS
        moved = np.abs(here[1:] - here[0]) > rounding * np.abs(here[0])
        for probe in (there, wide):
            moved |= ~(np.abs(probe[1:] - probe[0]) <= rounding * np.abs(probe[0]))
        # A function that is level at all three may still move anywhere else.
        moved |= ~moved.any(axis=0)
        return np.where(self.coordinate[:, None] >= 0, direct, moved.T)

    def slopes(self, x: Array, scale: Array) -> Array:
        """The slope of each entry in each coordinate, over (point, entry, coordinate).

        `scale` is a distance in each coordinate over which the entries are nearly linear.
        """
        space, size = self.likelihood.parameters.space, x.shape[1]
        direct = self.coordinate[:, None] == np.arange(size)
        slopes = direct * np.nan_to_num(space.slope(x))[:, None, :]
        if (self.coordinate >= 0).all():
            return slopes
        scale = np.where(scale > 0, scale, space.magnitude(x))
        step = tol.STEP * np.where(space.bounded, np.minimum(scale, 1.0), scale)
        step = np.maximum(step, np.minimum(space.resolution(x) / tol.AS_TYPED, 100 * step))
        step = (x + step) - x
        moves = step[:, :, None] * np.eye(size)
        found = differences.extrapolated(differences.slopes, differences.pointwise(self), x, moves)
        return np.where(self.coordinate[:, None] >= 0, slopes, found.mT / step[:, None, :])

    def diagnoses(self, solution: Solution) -> Array:
        """The most severe diagnosis among each entry's coordinates, over (problem, entry)."""
        if not solution.diagnosis.any():
            return np.zeros((len(solution.x), self.layout.size), np.int8)
        depends = self.depends_on(solution.finite_x[0])
        diagnoses = solution.diagnosis[:, None, :] * depends
        worst = diagnoses.max(axis=2)
        # Weights that share a simplex with a zero weight are themselves still inside their range.
        joint = self._of_blocks(lambda block: not block.elementwise, False).astype(bool)
        if joint.any():
            values = self(solution.x)
            tied = np.diff(values, axis=1, prepend=np.nan) == 0
            at_limit = (
                np.any(values[:, :, None] == self.limits, axis=2) | tied | np.roll(tied, -1, 1)
            )
            inside = np.where(diagnoses == Diagnosis.BOUND, 0, diagnoses).max(axis=2)
            worst = np.where(joint & ~at_limit, inside, worst)
        return worst


def _given_the_distribution(function: Any, likelihood: Likelihood) -> Any:
    """Let a function of a model object's fit take the argument `distribution`."""
    if not (likelihood.model is not None and callable(function)):
        return function
    signature = inspect.signature(function)
    model = likelihood.model
    if "distribution" not in signature.parameters:
        return function
    if getattr(model, "predictors", None):
        raise ModelError("With a formula, `distribution` differs between rows. Use `predict`.")

    def of_parameters(**values: Array) -> Any:
        own = {name: value for name, value in values.items() if name in signature.parameters}
        distribution = model.at(**{k: values[k] for k in model.free})
        return function(distribution=with_levels(distribution, model.levels), **own)

    return of_parameters


class _Values(dict[str, Array]):
    """Variables at a batch of points, each computed when it is first asked for."""

    def __init__(self, quantities: Quantities, x: Array) -> None:
        super().__init__(quantities.likelihood.parameters.values(x))
        self.quantities, self.count = quantities, len(x)

    def __missing__(self, name: str) -> Array:
        likelihood = self.quantities.likelihood
        if name in self.quantities.derived:
            self[name] = self.quantities.derived[name](self, self.count)
        else:
            self[name] = likelihood.objective.deterministic(name, self, likelihood.data)
        return self[name]

    def one_each(self, name: str, index: Array) -> Array:
        """At each point, the one entry of a variable that has this flat index."""
        if name in self.quantities.derived:
            return self.quantities.derived[name].one_each(self, index)
        return self[name].reshape(self.count, -1)[np.arange(self.count), index]
