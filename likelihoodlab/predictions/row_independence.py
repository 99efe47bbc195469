"""Check that a PyMC model's value in each row depends on the covariates of that row alone."""

from collections.abc import Callable, Mapping
from contextlib import suppress

import numpy as np
from pytensor.graph.basic import Variable

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.likelihood.graphs import Interpreter
from likelihoodlab.likelihood.proving.dependence import TooDenseError, dependence

_OF_NEW_DATA = (
    "`new_data` cannot be put into this model, because a row's prediction depends on more than "
    "its own `pm.Data`. Make every covariate a `pm.Data`, centre and scale it with fixed "
    "numbers, and give each row no latent variable of its own."
)


def require_rows_apart(
    graphs_with: Callable[[Mapping[Variable, Variable]], list[Variable]],
    fitted: Mapping[Variable, Array],
    point: Mapping[Variable, Array],
    length: int,
    refusal: str = _OF_NEW_DATA,
) -> None:
    """The pattern of dependence proves it. Failing that, every fitted row is tried by itself."""
    inputs = {v: v.type.clone(shape=(None, *a.shape[1:]))() for v, a in fitted.items()}
    data = dict(zip(inputs.values(), fitted.values(), strict=True))
    with suppress(ValueError, AssertionError, IndexError):
        graphs = graphs_with(inputs)
        run = Interpreter([*point, *data], graphs)
        whole = run(*point.values(), *data.values())
        rows = [_row_of_entries(values, length) for values in whole]

        def agrees(i: int) -> bool:
            alone = run(*point.values(), *(array[[i]] for array in data.values()))
            expected = [
                all_rows[[i]] if r.min() >= 0 else all_rows
                for all_rows, r in zip(whole, rows, strict=True)
            ]
            return all(
                np.shape(a) == np.shape(b) and np.allclose(a, b, tol.SAME_VALUE, 0, equal_nan=True)
                for a, b in zip(alone, expected, strict=True)
            )

        # One row alone also exposes any array of the fitted length that is built into the graph.
        is_proved = _has_own_rows_only(graphs, rows, data, point, length)
        if all(map(agrees, [length - 1] if is_proved else range(length))):
            return
    raise ModelError(refusal)


def _row_of_entries(values: Array, length: int) -> Array:
    """That of each entry, or -1 throughout for an array that does not run over the rows."""
    if np.shape(values)[:1] != (length,):
        return np.full(np.size(values), -1)
    return np.repeat(np.arange(length), np.size(values) // length)


def _has_own_rows_only(
    graphs: list[Variable],
    rows: list[Array],
    data: Mapping[Variable, Array],
    point: Mapping[Variable, Array],
    length: int,
) -> bool:
    if not (data and graphs):
        return True
    try:
        entry, source = dependence(graphs, list(data), {**point, **data}).nonzero()
    except TooDenseError:
        return False
    own = np.concatenate([_row_of_entries(array, length) for array in data.values()])
    return bool(np.all(np.concatenate(rows)[entry] == own[source]))
