"""The errors and the warning that the package raises."""

import sys
import warnings
from pathlib import Path

_PACKAGE = str(Path(__file__).parent)


class ModelError(ValueError):
    """The model, or what is asked of it, is invalid or ambiguous."""


class DataError(ValueError):
    """The data cannot be used with this model."""


class FitWarning(UserWarning):
    """A result needs attention before its numbers are used."""


def warn(messages: list[str]) -> None:
    """Join the messages into one `FitWarning` that points at the user's own line."""
    if not messages:
        return
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(" ".join(dict.fromkeys(messages)), FitWarning, stacklevel=level)
