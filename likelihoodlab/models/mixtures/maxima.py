"""The maxima that EM finds for a mixture of like components, as points of its likelihood."""

from collections.abc import Callable

import numpy as np

from likelihoodlab.arrays import Array, pieces
from likelihoodlab.models.families.location import Normal
from likelihoodlab.models.family import Family, Values
from likelihoodlab.models.mixtures.components import (
    ClosedFormComponents,
    Components,
    NormalComponents,
    UnivariateNormalComponents,
)
from likelihoodlab.models.mixtures.mixture import Mixture
from likelihoodlab.models.mixtures.search import FOR_A_FIT, FOR_A_REPLICATE, MixtureSearch
from likelihoodlab.models.sample import Sample
from likelihoodlab.streams import stream

# The search takes a sample of this many rows, or of this many for each parameter.
_MOST_ROWS, _ROWS_PER_PARAMETER = 2000, 40
# Rows times components of the data sets that are searched together.
_ENTRIES_AT_ONCE = 2**13
# A peak is sharp if this many distinct values lie within this share of the usual gap between two.
_PEAK_VALUES, _PEAK_SPAN = 8, 0.2
# The usual gap is at least this share of the mean one, even if most values are in such a peak.
_LEAST_GAP = 0.005


def has_sharp_peak(y: Array) -> bool:
    """EM takes a variance from sums of squares, which have too few digits for such a component."""
    values = np.unique(y)
    if len(values) <= _PEAK_VALUES:
        return False
    spans = values[_PEAK_VALUES - 1 :] - values[: 1 - _PEAK_VALUES]
    usual = np.ptp(np.quantile(values, [0.05, 0.95])) / len(values)
    # Clusters that lie far apart have gaps between them, which say nothing of those within them.
    within = np.clip(np.median(spans) / (_PEAK_VALUES - 1), _LEAST_GAP * usual, usual)
    return bool(spans.min() < _PEAK_SPAN * within)


def like_component(model: Family) -> Family | None:
    """The one family of a mixture with free weights, if EM has a closed form for its M step."""
    if not isinstance(model, Mixture) or model.w is not None or not model.has_like_components:
        return None
    part = model.components[0]
    if part.is_multivariate:
        return None if part.given else part
    is_plain = part.free and not (
        part.corner or part.support.circular or any(map(np.ndim, part.given.values()))
    )
    if not is_plain or any(part.ranges[name].whole for name in part.free):
        return None
    with np.errstate(all="ignore"):
        return part if part.closed_form(Sample(np.array([[1.0, 2]]), np.ones((1, 2)))) else None


def _components(part: Family, y: Array, weights: Array) -> Components:
    if part.is_multivariate:
        return NormalComponents(y, weights)
    if type(part) is Normal and not part.given:
        return UnivariateNormalComponents(y, weights)
    return ClosedFormComponents(part, y[:, :, 0])


@np.errstate(all="ignore")
def local_maxima(
    part: Family,
    size: int,
    y: Array,
    weights: Array,
    to_coordinates: Callable[[Values, tuple[int, ...]], Array],
    seed: int | None,
) -> Array:
    """Over (data set, maximum, coordinate), with NaN for those that collapsed.

    `y` is over (data set, row, column). With no `seed`, the data sets are replicates, and get a
    quicker search. The last point of each is the fit of one component fewer.
    """
    count, rng = max(len(y), len(weights)), stream("mixture search", seed or 0)
    used = np.flatnonzero(weights.any(axis=0))
    most = max(_MOST_ROWS, _ROWS_PER_PARAMETER * size * y.shape[2] * (y.shape[2] + 3) // 2)
    rows = np.sort(rng.choice(used, most, replace=False)) if len(used) > most else used
    y, weights = (np.broadcast_to(a, (count, *a.shape[1:])) for a in (1.0 * y, weights))
    effort, found = FOR_A_REPLICATE if seed is None else FOR_A_FIT, []

    def search_of(y: Array, weights: Array) -> MixtureSearch:
        return MixtureSearch(_components(part, y, weights), y, weights, effort, rng)

    for some in pieces(count, len(used) * size, _ENTRIES_AT_ONCE):
        search = search_of(y[some][:, rows], weights[some][:, rows])
        shares = search.maxima(size)
        if len(rows) < len(used):
            search = search_of(y[some], weights[some])
            whole = np.zeros((*shares.shape[:3], y.shape[1]))
            whole[..., rows] = shares
            shares = search.continued(whole)
        # In a small sample every row has been tried as the centre of a component.
        if len(used) > FOR_A_FIT.centres:
            shares = search.with_stray_clusters(shares)
        estimates, w = search.estimates(shares)
        values = {f"{name}_{k}": v[:, :, k] for name, v in estimates.items() for k in range(size)}
        found.append(to_coordinates({"w": w, **values}, w.shape[:2]))
    return np.concatenate(found)
