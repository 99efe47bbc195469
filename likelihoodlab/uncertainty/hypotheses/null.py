"""A null hypothesis that gives some quantities their values."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, finite
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.branches import higher_branch
from likelihoodlab.estimation.continuation import Restricted, follow
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.restriction import TOWARDS_LIMIT, Restriction
from likelihoodlab.estimators.base import within_half_a_turn
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.uncertainty.profiles.contour import Contour
from likelihoodlab.uncertainty.profiles.limiting_model import has_limiting_model
from likelihoodlab.uncertainty.profiles.rivals import points_from, rivals_of


class Null:
    """Some quantities of a fit, held at given values."""

    def __init__(self, fit: Fit, null: Mapping[str, Any]) -> None:
        if not isinstance(null, Mapping):
            raise ModelError(f'`null` must give values, as in `{{"mu": 0}}`, not {null!r}.')
        self.fit = fit.select(null, "null")
        shapes = self.fit.layout.shapes.items()
        null = {name: self.fit.layout.aligned(name, null[name], "null") for name, _ in shapes}
        try:
            values = np.hstack([np.broadcast_to(null[k], shape).ravel() for k, shape in shapes])
            self.values = values.astype(float)
        except (TypeError, ValueError):
            raise ModelError(
                f"`null` must hold numbers of shapes {self.fit.layout.shapes}."
            ) from None
        self.values = within_half_a_turn(self.values, self.fit.values[0], self.fit.periods)
        lower, upper = self.fit.limits.T
        if not np.all((self.values >= lower) & (self.values <= upper)):
            raise ModelError(f"`null={dict(null)}` lies outside the range that the model allows.")
        self.on_edge = (self.values == lower) | (self.values == upper)
        self.on_boundary = bool(self.on_edge.any())
        self.warm_start = fit.warm_start
        self.restriction = Restriction(fit, self.fit.layout.labels)
        position = self.restriction.position_of(self.values)
        start_point = self.restriction.position(self.warm_start.x)[0]
        self.target = np.where(
            np.isinf(position),
            start_point + np.sign(position) * TOWARDS_LIMIT * (1 + np.isfinite(self.values)),
            position,
        )
        self.df = self._degrees_of_freedom()

    @np.errstate(all="ignore")
    def _degrees_of_freedom(self) -> int:
        """The rank of the constraints, less those on directions that the data cannot identify."""
        x, unidentified = self.warm_start.x, self.fit.estimability.unidentified().get(0)
        if unidentified is None or not unidentified.n_aliased:
            [rates], aliased = self.restriction.rates(x, np.zeros(1, int)), 0
        else:
            [slopes] = self.fit.quantities.slopes(x, unidentified.scale[None])
            rates, moves = (finite(slopes) * unidentified.scale).T, unidentified.moves(slopes)
            aliased = np.linalg.matrix_rank(moves[:, : unidentified.n_aliased], tol=tol.ROUGH_RANK)
        # Entries that move together, as all those of a simplex do, count once.
        units = rates / np.fmax(np.abs(rates).max(axis=0), tol.TINY)
        rank = np.linalg.matrix_rank(units, tol=tol.ROUGH_RANK) + np.sum(~rates.any(axis=0))
        return int(rank - aliased)

    @property
    def sign(self) -> float:
        """That of the estimate less the null's value, if there is just one."""
        return (
            float(np.sign(self.fit.values[0] - self.values)[0]) if len(self.values) == 1 else np.nan
        )

    def of_the_data(self) -> Restricted:
        """The restricted maximum, provided that the model can meet the null."""
        if self.on_boundary or self.fit.problem.space.integer.any():
            # There is no slope to follow on a plateau, or from one whole number to the next.
            [x], [value] = self.maximise(self.fit.likelihood)
            found = Restricted(x, value)
        else:
            found = self._by_newton() or follow(self.fit, self.restriction, self.target)
        missed = ~self.restriction.is_met(found.x[None], self.target)
        if missed.any() and found.is_reached and np.isfinite(found.value):
            label = self.fit.layout.labels[np.argmax(missed)]
            raise ModelError(
                f"No parameter values were found that meet `null`, which fails for {label}. Check "
                "that each value is possible, and that they agree with each other."
            )
        return found

    @np.errstate(all="ignore")
    def _by_newton(self) -> Restricted | None:
        """That for one smooth function, which is far quicker than a search under a penalty."""
        fit, is_function = self.fit, self.restriction.direct.tolist() == [False]
        is_smooth = fit.is_regular[0] or has_limiting_model(fit)
        if not (is_function and is_smooth) or fit.problem.is_unbounded:
            return None
        if fit.likelihood.theory.has_components:
            return None
        if np.isnan(points := (contour := Contour(fit)).points_at(self.target)).any():
            return None
        root = np.sqrt(2 * np.fmax(fit.solution.value - fit.problem.values(points)[0], 0))[0]
        if len(rivals := rivals_of(fit, root)):
            points = np.vstack([points, points_from(contour, rivals, self.target, root)])
            if np.isnan(points).any():
                return None
        heights = fit.problem.values(points)[0]
        x, value = points[heights.argmax()], heights.max()
        return Restricted(
            *(higher_branch(fit, self.restriction, self.target, x, value) or (x, value))
        )

    def maximise(self, batch: Likelihood, start: Array | None = None) -> tuple[Array, Array]:
        series = np.zeros(len(batch), int)
        starts = self.warm_start.x[series] if start is None else np.tile(start, (len(batch), 1))
        found = self.restriction.maximise(
            batch, series, np.tile(self.target, (len(batch), 1)), [starts]
        )
        return found.finite_x, found.value
