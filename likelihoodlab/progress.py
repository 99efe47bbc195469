"""Show that long work is under way, in a terminal or a notebook. Short work shows nothing."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import partial, wraps
from importlib import import_module
from typing import Any, TypeVar, cast

from rich.console import Console
from rich.progress import Progress

Function = TypeVar("Function", bound=Callable[..., Any])

_QUIET_SECONDS, _SECONDS_BETWEEN_UPDATES = 1.0, 0.25
# The display of the outermost call, which the work inside it shares. It is None if that is silent.
_DISPLAY: ContextVar[Progress | None] = ContextVar("display")


class _InNotebook(Progress):
    """Rich's live display needs ipywidgets in a notebook. This updates an ordinary output."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._show, daemon=True)
        # Output belongs to the cell in whose context it is made.
        self._context = copy_context()

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        if self._thread.ident is not None:
            self._thread.join()

    def _show(self) -> None:
        # IPython is there whenever a notebook is.
        show: Callable[..., Any] = self._context.run
        display = partial(show, import_module("IPython.display").display, raw=True)
        handle = display(self._bundle(), display_id=True)
        while not self._stopped.wait(_SECONDS_BETWEEN_UPDATES):
            display(self._bundle(), display_id=handle.display_id, update=True)
        display({"text/plain": "", "text/html": ""}, display_id=handle.display_id, update=True)

    def _bundle(self) -> dict[str, str]:
        return self.make_tasks_table(self.tasks)._repr_mimebundle_((), ())


@contextmanager
def _display(enabled: bool) -> Iterator[Progress | None]:
    if (outer := _DISPLAY.get(False)) is not False:
        yield cast(Progress | None, outer)
        return
    console = Console(stderr=True)
    is_main = threading.current_thread() is threading.main_thread()
    is_shown = enabled and is_main and (console.is_terminal or console.is_jupyter)
    kind = _InNotebook if console.is_jupyter else Progress
    display = kind(console=console, transient=True) if is_shown else None
    token = _DISPLAY.set(display)
    # Compiling reports no steps, so a timer starts the display.
    timer = threading.Timer(_QUIET_SECONDS, display.start) if display else None
    try:
        if timer:
            timer.start()
        yield display
    finally:
        _DISPLAY.reset(token)
        if timer and display:
            timer.cancel()
            timer.join()
            if display.live.is_started or console.is_jupyter:
                display.stop()


@contextmanager
def progress(description: str, total: int | None, enabled: bool) -> Iterator[Callable[[int], None]]:
    """Yields a function that counts finished pieces. With no `total`, the bar only pulses."""
    with _display(enabled) as display:
        if display is None or not enabled:
            yield lambda count: None
            return
        task = display.add_task(description, total=total)
        try:
            yield lambda count: display.advance(task, count)
        finally:
            display.remove_task(task)


def shows_progress(description: str) -> Callable[[Function], Function]:
    """For a public function, whose `progressbar=False` turns it off."""

    def decorate(function: Function) -> Function:
        @wraps(function)
        def run(*arguments: Any, **options: Any) -> Any:
            with progress(description, None, options.get("progressbar", True)):
                return function(*arguments, **options)

        return cast(Function, run)

    return decorate
