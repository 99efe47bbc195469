"""Keep a user's function as it was during a fit, whatever happens later to what it reads.

A fit calls the function itself, so that its logs and counters work. Afterwards it calls a copy,
which has its own copy of each global, enclosed variable and attribute that the code can reach.
"""

import os
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from copy import deepcopy
from functools import lru_cache, partial
from inspect import unwrap
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, cast

import cloudpickle
import numpy as np

_LIBRARIES = tuple(
    os.path.join(folder, "") for folder in (sysconfig.get_path("stdlib"), Path(__file__).parents[2])
)
_INSTALLED = ("site-packages", "dist-packages")
_CLASSES_KEPT = 1024
_COLLECTED: ContextVar[list["UserCode"]] = ContextVar("user code")


class UserCode:
    """A function or an object of the user's. `current` is the original, or else its copy."""

    def __init__(self, original: Any) -> None:
        self._original = self.current = original
        _COLLECTED.get([]).append(self)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.current(*arguments, **options)

    def __getstate__(self) -> bytes:
        # A copy has no name under which `pickle` could find it.
        return cloudpickle.dumps(self.current)

    def __setstate__(self, state: bytes) -> None:
        self._original = self.current = cloudpickle.loads(state)

    def freeze(self) -> None:
        with suppress(RecursionError):
            self.current = _Copier().copy(self._original)

    def thaw(self) -> None:
        self.current = self._original


@contextmanager
def collecting_user_code() -> Iterator[list[UserCode]]:
    """All that is made within this scope."""
    token = _COLLECTED.set(found := list[UserCode]())
    try:
        yield found
    finally:
        _COLLECTED.reset(token)


def _is_users_module(namespace: dict[str, Any]) -> bool:
    """A notebook's or a prompt's has no file."""
    if (file := namespace.get("__file__")) is None or namespace.get("__name__") == "__main__":
        return getattr(namespace.get("__spec__"), "origin", None) not in ("built-in", "frozen")
    return not (file.startswith(_LIBRARIES) or any(part in file for part in _INSTALLED))


def _is_users_function(value: Any) -> bool:
    function = value.__func__ if isinstance(value, staticmethod | classmethod) else value
    return isinstance(function, FunctionType) and _is_users_module(function.__globals__)


@lru_cache(_CLASSES_KEPT)
def is_users_class(kind: Any) -> bool:
    """Whether the user wrote it, or a library made it around a function of the user's."""
    module = sys.modules.get(kind.__module__)
    is_own = module is not None and _is_users_module(vars(module))
    return is_own or any(map(_is_users_function, vars(kind).values()))


def is_users_instance(value: object) -> bool:
    return is_users_class(cast(Any, type(value)))


def _names_in(code: CodeType) -> set[str]:
    """Those of the globals and attributes that it uses, also in the functions within it."""
    inner = (_names_in(one) for one in code.co_consts if isinstance(one, CodeType))
    return set(code.co_names).union(*inner)


class _Copier:
    """Like `deepcopy`, but it also enters the user's functions, classes and modules."""

    def __init__(self) -> None:
        # Each original is kept too, so that no other object can take its id.
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._names: set[str] = set()
        self._modules: list[tuple[ModuleType, ModuleType]] = []

    def copy(self, value: Any) -> Any:
        found = self._of(value)
        # Of a module, only the attributes that some code names are copied.
        while missing := [
            (new, name, vars(old)[name])
            for old, new in self._modules
            for name in (self._names & vars(old).keys()) - vars(new).keys()
        ]:
            for new, name, attribute in missing:
                setattr(new, name, self._of(attribute))
        for old, new in self._modules:
            vars(new).update(vars(old) | vars(new))
        return found

    def _keep(self, value: Any, copy: Any) -> Any:
        self._copies[id(value)] = copy, value
        return copy

    def _of(self, value: Any) -> Any:
        if id(value) not in self._copies:
            try:
                self._keep(value, self._new(value))
            except (TypeError, ValueError, AttributeError, NotImplementedError, RuntimeError):
                # An open file, a lock or a handle of compiled code cannot be copied.
                self._keep(value, value)
        return self._copies[id(value)][0]

    def _each(self, values: dict[Any, Any]) -> dict[Any, Any]:
        return {key: self._of(value) for key, value in values.items()}

    def _new(self, value: Any) -> Any:
        kind = type(value)
        if kind is FunctionType:
            if _is_users_function(value):
                return self._function(value)
            return self._decorated(value) if _is_users_function(unwrap(value)) else value
        # These two keep results or helpers of the original, so they are made afresh.
        if kind is np.vectorize:
            options = {k: getattr(value, k) for k in ("otypes", "excluded", "cache", "signature")}
            return np.vectorize(self._of(value.pyfunc), **options)
        if kind is type(is_users_class) and _is_users_function(value.__wrapped__):
            return lru_cache(**value.cache_parameters())(self._of(value.__wrapped__))
        if kind is MethodType:
            return MethodType(self._of(value.__func__), self._of(value.__self__))
        if kind in (staticmethod, classmethod):
            return kind(self._of(value.__func__))
        if kind is property:
            return property(self._of(value.fget), value.fset)
        if kind is partial:
            return partial(self._of(value.func), *self._of(value.args), **self._of(value.keywords))
        if kind is dict:
            self._keep(value, found := dict[Any, Any]()).update(self._each(value))
            return found
        if kind in (list, tuple):
            return kind(map(self._of, value))
        if isinstance(value, ModuleType):
            return self._module(value) if _is_users_module(vars(value)) else value
        if isinstance(value, type):
            return self._subclass(value) if is_users_class(value) else value
        return self._instance(value)

    def _function(self, function: FunctionType) -> FunctionType:
        names, scope = _names_in(function.__code__), dict[str, Any]()
        self._names |= names
        cells = tuple(CellType() for _ in function.__closure__ or ())
        scope["__builtins__"] = function.__builtins__  # type: ignore[attr-defined]
        scope |= {k: function.__globals__.get(k) for k in ("__name__", "__package__")}
        new = self._keep(function, FunctionType(function.__code__, scope, None, None, cells))
        scope |= {k: self._of(function.__globals__[k]) for k in names & function.__globals__.keys()}
        enclosed = zip(
            function.__code__.co_freevars, function.__closure__ or (), cells, strict=True
        )
        for name, old, cell in enclosed:
            # A cell may be empty, and `super()` must go on skipping the user's own class.
            with suppress(ValueError):
                value = old.cell_contents
                cell.cell_contents = value if name == "__class__" else self._of(value)
        new.__name__, new.__defaults__ = function.__name__, self._of(function.__defaults__)
        new.__kwdefaults__, new.__dict__ = map(self._of, (function.__kwdefaults__, vars(function)))
        return new

    def _decorated(self, wrapper: FunctionType) -> FunctionType:
        """A library's wrapper, around a copy of the function that it encloses."""
        inner = vars(wrapper)["__wrapped__"]
        cells = tuple(
            CellType(self._of(inner)) if cell.cell_contents is inner else cell
            for cell in wrapper.__closure__ or ()
        )
        new = FunctionType(wrapper.__code__, wrapper.__globals__, None, wrapper.__defaults__, cells)
        new.__kwdefaults__ = wrapper.__kwdefaults__
        return new

    def _module(self, module: ModuleType) -> ModuleType:
        self._modules.append((module, new := ModuleType(f"copy of {module.__name__}")))
        return new

    def _subclass(self, kind: type) -> type:
        """One that overrides each attribute of the user's with a copy."""
        metaclass: Callable[..., type] = type(kind)
        new = self._keep(kind, metaclass(kind.__name__, (kind,), {"__module__": kind.__module__}))
        bases = filter(is_users_class, kind.__mro__)
        for name in {name for base in bases for name in vars(base)}:
            value = next(vars(base)[name] for base in kind.__mro__ if name in vars(base))
            if _is_users_function(value) or not name.startswith(("__", "_abc_")):
                setattr(new, name, self._of(value))
        return new

    def _instance(self, value: Any) -> Any:
        kind, attributes = cast(Any, type(value)), getattr(value, "__dict__", {})
        holds_code = any(map(_is_users_function, attributes.values()))
        if not (is_users_class(kind) or kind is SimpleNamespace or holds_code):
            return deepcopy(value)
        if kind.__new__ not in (object.__new__, SimpleNamespace.__new__) or not hasattr(
            value, "__dict__"
        ):
            # What a compiled class holds is out of sight. A compiler keeps its own copy.
            return value if callable(value) else deepcopy(value)
        new = self._keep(value, kind.__new__(self._of(kind)))
        vars(new).update(self._each(attributes))
        return new
