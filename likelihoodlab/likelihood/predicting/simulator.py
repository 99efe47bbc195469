"""Draw new observations from a model at given parameter values, with its covariates fixed."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from likelihoodlab.arrays import Array
from likelihoodlab.effort import spend
from likelihoodlab.errors import SimulationError
from likelihoodlab.likelihood.graphs import (
    over_batch,
    snapshot,
)
from likelihoodlab.likelihood.predicting.censoring import draw_limits
from likelihoodlab.likelihood.predicting.sampler import TOO_REMOTE, Sampler
from likelihoodlab.likelihood.reading.model_graph import ModelGraph
from likelihoodlab.likelihood.reading.series_starts import starts_in
from likelihoodlab.roots import invert
from likelihoodlab.solvers import Data
from likelihoodlab.streams import stream

# Draws are sought within this multiple of the data's size, from a CDF that is this accurate.
_FARTHEST, _CDF_ERROR = 1e9, 1e-4
# The effort of one run of a sampler, of each step of a loop within it, and of each number drawn.
_DRAW_EFFORT, _STEP_EFFORT, _ENTRY_EFFORT = 150.0, 30.0, 0.1
# An `init_dist` is vague if this many draws from it spread this much more widely than the series.
_PILOT_DRAWS, _VAGUE = 32, 3.0


class Path(NamedTuple):
    """What the data tell of a latent series."""

    mode: Array
    # The larger of its spread over time, and the error that the parameters' errors give it.
    spread: float


class Simulator:
    def __init__(self, graph: ModelGraph) -> None:
        self._graph = graph
        # PyMC draws from a truncated distribution by rejection, which fails in a far tail.
        self._inverted = {
            i: over_batch([one.input], [one.log_cdf, graph.densities[i]], shared=graph.inputs)
            for i, one in enumerate(graph.observed)
            if one.is_hard_to_draw and one.log_cdf is not None
        }
        draws = [
            pt.constant(one.data) if i in self._inverted else one.draw
            for i, one in enumerate(graph.observed)
        ]
        self._draws = draws
        self._given = [*graph.parameters, *(covariate.input for covariate in graph.covariates)]
        self._starts = dict(starts_in(self._draws))
        self._pilots = {variable: Sampler(self._given, [variable]) for variable in self._starts}
        keys = [start.series for start in self._starts.values()]
        self.latent_series = [one for one in graph.latents if one.name in keys]
        self._samplers: dict[tuple[Variable, ...], Sampler] = {}
        arrays = (*graph.data, *(one.example for one in graph.latents))
        self._longest = max(map(np.size, arrays), default=0)
        self.obstacle = self._find_obstacle()

    def _held_starts(
        self, given: Sequence[Array], data: Data, paths: Mapping[str, Path]
    ) -> dict[Variable, Array]:
        """The first values of each series that simulations are conditioned on.

        Those that were observed are held unless they tell of the parameters, as a stationary start
        or the estimated starts of a panel do. Latent ones are held only if they are vague.
        """

        def is_vague(variable: Variable, spread: float) -> bool:
            [pilot] = self._pilots[variable](given, stream("starts"), _PILOT_DRAWS)
            return bool(np.std(pilot, axis=0).mean() > _VAGUE * spread)

        held = {}
        for variable, start in self._starts.items():
            if start.has_own_unknowns:
                continue
            if isinstance(start.series, int):
                series, present = data[start.series], self._graph.observed[start.series].present
                if not start.has_unknowns or is_vague(variable, series.std()):
                    held[variable] = series.ravel()[start.entries(series, present)]
            elif (path := paths.get(start.series)) and is_vague(variable, path.spread):
                held[variable] = path.mode.ravel()[start.entries(path.mode)]
        return held

    def _sampler(self, held: tuple[Variable, ...]) -> Sampler:
        """Its last inputs are the values of the `held` starts."""
        if held not in self._samplers:
            stand_ins = {variable: variable.type() for variable in held}
            draws = snapshot(self._draws, stand_ins) if held else self._draws
            self._samplers[held] = Sampler([*self._given, *stand_ins.values()], draws)
        return self._samplers[held]

    def draw(
        self,
        values: Sequence[Array],
        data: Data,
        rng: np.random.Generator,
        count: int,
        paths: Mapping[str, Path] | None = None,
    ) -> Data:
        """`count` data sets like `data`, which is one. Each array gains a leading axis."""
        first = len(self._graph.observed)
        covariates = list(zip(self._graph.covariates, data[first:], strict=True))
        uncensored = [covariate.uncensored(array) for covariate, array in covariates]
        held = self._held_starts([*values, *uncensored], data, paths or {})
        sampler = self._sampler(tuple(held))
        each = sampler.is_one_by_one * (
            _DRAW_EFFORT + sampler.has_loop * self._longest * _STEP_EFFORT
        )
        spend(count * (each + self._longest * _ENTRY_EFFORT), _DRAW_EFFORT)
        found = sampler([*values, *uncensored, *held.values()], rng, count)
        drawn = [
            a.reshape(count, *b.shape).astype(b.dtype) for a, b in zip(found, data, strict=False)
        ]
        for i in self._inverted:
            drawn[i] = self._by_inversion(
                i, [*values, *data], np.asarray(rng.random(drawn[i].shape))
            )
        for covariate, bound in covariates:
            if covariate.censors is None:
                drawn.append(bound[None])
                continue
            i, side = covariate.censors
            limits = draw_limits(side * data[i].ravel(), (bound == data[i]).ravel(), rng, count)
            limits = limits.reshape(drawn[i].shape)
            drawn[i] = (side * np.minimum(side * drawn[i], limits)).astype(data[i].dtype)
            drawn.append(side * limits)
        return tuple(drawn)

    @np.errstate(all="ignore")
    def _by_inversion(self, i: int, inputs: list[Array], levels: Array) -> Array:
        """Inverse-transform draws of one observed variable, checked against its density."""
        like = self._graph.observed[i].data
        is_count = like.dtype.kind == "i"

        def cdf_and_density(y: Array) -> list[Array]:
            y = np.broadcast_to(np.floor(y) if is_count else y, levels.shape)
            return [np.exp(log) for log in self._inverted[i](y, *inputs)]

        reach = _FARTHEST * (1 + np.abs(like).max())
        y = invert(lambda y: cdf_and_density(y)[0], levels, -reach, reach)
        here, density = cdf_and_density(y)
        jump = here - cdf_and_density(np.nextafter(y, -np.inf))[0]
        if not np.all((np.abs(jump - density * is_count) < _CDF_ERROR) & (density > 0)):
            raise SimulationError(TOO_REMOTE)
        return y.astype(like.dtype)

    def _find_obstacle(self) -> str | None:
        graph = self._graph
        if potentials := graph.terms[len(graph.observed) :]:
            return f"the potential {potentials[0].name!r} is part of its likelihood"
        try:
            self.draw(list(graph.start.values()), graph.data, np.random.default_rng(0), 1)
        except NotImplementedError:
            return "a distribution has no sampler (a `CustomDist` needs `random=` or `dist=`)"
        except (ValueError, ArithmeticError, RuntimeError):
            # The default start need not be a valid point. A sampler exists, which is all we ask.
            pass
        return None
