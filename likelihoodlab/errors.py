"""The errors and the warning that the package raises."""

import os
import sys
import threading
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

_PACKAGE = os.path.join(os.path.dirname(__file__), "")
_NUMPY = os.path.join(os.path.dirname(np.__file__), "")

# Held while a setting of the whole process is changed, so that threads restore it in order.
GLOBAL_SETTINGS = threading.RLock()
# Set where nobody would see a warning, as on a worker.
MUTED = ContextVar("muted", default=False)
_COLLECTED: ContextVar[list[str] | None] = ContextVar("collected", default=None)


class ModelError(ValueError):
    """The model, or what is asked of it, is invalid or ambiguous.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> ll.Normal(sigma=-1)
    Traceback (most recent call last):
    likelihoodlab.errors.ModelError: `sigma` takes numbers above 0, not -1. ...
    """


class SimulationError(ModelError):
    """A model that has a sampler cannot be simulated at some values of its parameters."""


class DataError(ValueError):
    """The data cannot be used with this model.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> ll.fit(ll.Normal(), [])
    Traceback (most recent call last):
    likelihoodlab.errors.DataError: `data` is empty. ...
    """


class FitWarning(UserWarning):
    """A result needs attention before its numbers are used. A call raises at most one.

    Examples
    --------
    >>> import likelihoodlab as ll, warnings
    >>> with warnings.catch_warnings(action="error", category=ll.FitWarning):
    ...     ll.fit(ll.Poisson(), [0, 0, 0])
    Traceback (most recent call last):
    likelihoodlab.errors.FitWarning: The maximum is at mu = 0, ...
    """


@contextmanager
def silence() -> Iterator[None]:
    """Hide other libraries' warnings about steps whose results we check ourselves."""
    with GLOBAL_SETTINGS, warnings.catch_warnings(action="ignore"):
        yield


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """Gather what would be raised as a `FitWarning`, for a table that prints it as notes."""
    token = _COLLECTED.set(messages := list[str]())
    try:
        yield messages
    finally:
        _COLLECTED.reset(token)


def warn(messages: list[str]) -> None:
    """Join the messages into one `FitWarning` that points at the user's own line."""
    if (collected := _COLLECTED.get()) is not None:
        collected += messages
    if not messages or MUTED.get() or collected is not None:
        return
    # Other libraries' decorators stand between our own frames, so the outermost one counts.
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe())]
    level = 1 + max(i for i, file in enumerate(files) if file.startswith(_PACKAGE))
    while level < len(files) and files[level].startswith(_NUMPY):
        level += 1
    warnings.warn(" ".join(dict.fromkeys(messages)), FitWarning, stacklevel=level + 1)
