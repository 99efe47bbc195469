"""The private names of other libraries that we depend on, with one module for each library."""

from functools import reduce
from importlib.metadata import version
from typing import Any


def private(library: str, owner: Any, path: str) -> Any:
    """An attribute that a new release of the library is free to remove."""
    try:
        return reduce(getattr, path.split("."), owner)
    except AttributeError:
        raise ImportError(
            f"likelihoodlab needs `{path}`, which {library} {version(library)} no longer has. "
            f"Upgrade likelihoodlab, or install an earlier release of {library}."
        ) from None
