"""Prepare for a fit the parts of a model object that `family` has made of other people's code."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import replace

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.likelihood.numpy_code.user_code import UserCode
from likelihoodlab.models.adapters.wrapped import Wrapped
from likelihoodlab.models.adapters.wrapped_numpy import Calling, InNumpy
from likelihoodlab.models.family import Family
from likelihoodlab.models.likelihoods.family_data import data_of
from likelihoodlab.streams import stream


def wrapped_parts(model: object) -> Iterator[Wrapped]:
    """Those within any regression, mixture or other model that is built on families."""
    if isinstance(model, Wrapped):
        yield model
    elif isinstance(model, Family | tuple):
        for part in model if isinstance(model, tuple) else vars(model).values():
            yield from wrapped_parts(part)


def _changed(model: Family, change: Callable[[InNumpy], InNumpy]) -> Family:
    if isinstance(model, InNumpy):
        return change(model)
    if not any(isinstance(part, InNumpy) for part in wrapped_parts(model)):
        return model
    other = copy(model)
    for name, value in vars(model).items():
        if isinstance(value, Family):
            vars(other)[name] = _changed(value, change)
        elif isinstance(value, tuple) and any(wrapped_parts(value)):
            vars(other)[name] = tuple(_changed(part, change) for part in value)
    return other


def with_own_code(model: Family) -> Family:
    """The same, with code that a fit can freeze. Parts that shared a function still do."""
    codes: dict[int, UserCode] = {}

    def change(part: InNumpy) -> InNumpy:
        if part.code is not None or not part.is_users:
            return part
        if id(part.distribution) not in codes:
            codes[id(part.distribution)] = UserCode(part.distribution)
        return replace(part, code=codes[id(part.distribution)])

    return _changed(model, change)


def called(model: Family, calling: Calling) -> Family:
    return _changed(model, lambda part: replace(part, calling=max(part.calling, calling)))


def callings(model: Family) -> set[Calling]:
    return {part.calling for part in wrapped_parts(model) if isinstance(part, InNumpy)}


def is_seen_to_join_rows(model: Family, y: Array) -> bool:
    """Whether a user's density gives some of these rows other values in other company.

    A density that can be traced is known not to. The audit looks again, at the estimate.
    """
    parts = (part for part in wrapped_parts(model) if isinstance(part, InNumpy) and part.is_users)
    return any(not part.is_traced and _joins_rows(part, y) for part in parts)


@np.errstate(all="ignore")
def _joins_rows(part: InNumpy, y: Array) -> bool:
    alone, trials = [], []
    for guess in (0.5, 2.0, float(np.std(y)), float(np.mean(y))):
        values = {name: allowed.near(guess) for name, allowed in part.ranges.items()}
        values |= {name: np.ravel(value)[0] for name, value in part.given.items()}
        # The function may fail at values that suit neither it nor the data.
        with suppress(Exception):
            alone.append(part.at(**values).logpdf(y))
            trials.append(values)
    if not trials:
        return False
    # Without the extremes, the rows that are chosen have another range too.
    inner = np.argsort(y)[1:-1] if len(y) > 2 else np.arange(1)
    rows = stream("joint rows").choice(inner, len(y) // 2 + len(trials))
    trial = np.arange(len(rows)) % len(trials)
    mixed = {name: np.array([one[name] for one in trials])[trial] for name in part.ranges}
    try:
        found = part.at(**mixed).logpdf(y[rows])
    except Exception:
        return True
    return not np.allclose(found, np.array(alone)[trial, rows], tol.AS_TYPED, tol.AS_TYPED, True)


def own_densities(likelihood: Likelihood, x: Array) -> Array:
    """Each row's log density by the model's own code, called on the user's rows alone.

    It is NaN for padding, and for rows that are censored or truncated.
    """
    data = data_of(likelihood)
    table, found = data.table, np.full(data.weights.shape[1], np.nan)
    if not table.is_truncated and not likelihood.graph.is_weighted:
        own = slice(table.length)
        values = data.distribution(x[None]).mapped(lambda value: value[..., own])
        found[own] = np.ravel(values.logpdf(table.columns["y"][:, own]))
    return found if table.is_complete else np.where(data.is_exact[0], found, np.nan)
