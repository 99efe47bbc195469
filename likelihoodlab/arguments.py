"""Checks of the arguments that several public functions share."""

from collections.abc import Iterable
from numbers import Integral, Real

import numpy as np

from likelihoodlab.errors import ModelError

Seed = int | np.random.Generator | None


def check_choice(argument: str, value: object, choices: Iterable[str]) -> None:
    choices = list(choices)
    if not isinstance(value, str) or value not in choices:
        raise ModelError(f"`{argument}={value!r}` is not known here. Choose from {choices}.")


def check_count(argument: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ModelError(f"`{argument}` must be a whole number, {least} or more, not {value!r}.")


def check_probability(argument: str, value: object) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ModelError(f"`{argument}` must lie between 0 and 1, such as 0.95, not {value!r}.")


def check_names(argument: str, names: str | Iterable[str], known: Iterable[str]) -> list[str]:
    """The names as a list, each of them known."""
    names = [names] if isinstance(names, str) else list(names)
    known = list(known)
    if unknown := [name for name in names if name not in known]:
        raise ModelError(f"`{argument}` names {unknown[0]!r}, which is not one of {known}.")
    return list(dict.fromkeys(names))


def resolve_seed(random_seed: Seed) -> int:
    """One integer that reproduces the run, small enough to be saved as an attribute."""
    if random_seed is None or isinstance(random_seed, np.random.Generator):
        return int(np.random.default_rng(random_seed).integers(2**63))
    if not isinstance(random_seed, Integral) or not 0 <= random_seed < 2**63:
        raise ModelError(
            "`random_seed` must be a NumPy Generator or a whole number from 0 to 2**63 - 1, "
            f"not {random_seed!r}."
        )
    return int(random_seed)
