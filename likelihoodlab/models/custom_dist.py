"""The PyMC distribution of a family that PyMC does not have."""

from itertools import islice
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from likelihoodlab.models.family import Family


def custom_dist(family: Family) -> Any:
    """A `pm.CustomDist` with the family's own `graph_logp` and sampler.

    A vector is passed entry by entry, because PyMC broadcasts each argument over the rows.
    """
    given = {name: pt.as_tensor(value) for name, value in family.given.items()}
    sizes = {
        name: allowed.simplex or len(family.coords[allowed.dim])
        for name, allowed in family.ranges.items()
        if name in given and allowed.is_vector
    }
    flat = [
        entry
        for name, value in given.items()
        for entry in ([value[j] for j in range(sizes[name])] if name in sizes else [value])
    ]
    blank = family.at(**dict.fromkeys(given))

    def at(arguments: tuple[Any, ...]) -> Family:
        each = iter(arguments)
        return blank.at(
            **{k: [*islice(each, sizes[k])] if k in sizes else next(each) for k in given}
        )

    def draw(*arguments: Any, rng: Any, size: Any) -> Any:
        shape = np.broadcast_shapes(*map(np.shape, arguments)) if size is None else size
        return at(arguments).evaluate("rvs", size=shape, random_state=rng)

    return pm.CustomDist.dist(
        *flat,
        logp=lambda value, *arguments: at(arguments).graph_logp(value),
        random=draw,
        dtype="int64" if family.support.whole else "float64",
        class_name=family.name,
    )
