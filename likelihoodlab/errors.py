"""The errors and the warning that the package raises."""

import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_PACKAGE = str(Path(__file__).parent)

# Held while a setting of the whole process is changed, so that threads restore it in order.
GLOBAL_SETTINGS = threading.RLock()
# Set where nobody would see a warning, as on a worker.
MUTED = ContextVar("muted", default=False)


class ModelError(ValueError):
    """The model, or what is asked of it, is invalid or ambiguous.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> ll.Normal(sigma=-1)
    Traceback (most recent call last):
    likelihoodlab.errors.ModelError: `sigma` takes numbers above 0, not -1. ...
    """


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


def warn(messages: list[str]) -> None:
    """Join the messages into one `FitWarning` that points at the user's own line."""
    if not messages or MUTED.get():
        return
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(" ".join(dict.fromkeys(messages)), FitWarning, stacklevel=level)
