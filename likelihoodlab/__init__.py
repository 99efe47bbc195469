"""Maximum likelihood for PyMC models: checked fits, errors, intervals and bootstraps."""

from importlib.metadata import version

import lazy_loader

__version__ = version("likelihoodlab")
# `__init__.pyi` lists the public names. A script imports only the modules of those that it uses.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
