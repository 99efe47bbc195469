"""Run long work in pieces, here or on an executor, behind a progress bar."""

import threading
import uuid
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache, cached_property, partial
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import cloudpickle
import numpy as np
import psutil
from threadpoolctl import ThreadpoolController

from likelihoodlab.arguments import check_count
from likelihoodlab.errors import ModelError
from likelihoodlab.progress import progress

_GIGABYTE = 1e9
# The solvers factorise dense matrices of this side many times, which beyond it would take hours.
MOST_PARAMETERS = 2000

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")

_MOST_SUBMISSIONS = 256
_RECEIVED: OrderedDict[str, Any] = OrderedDict()
_MOST_RECEIVED = 32
_BYTES_PER_DRAW, _BYTES_PER_ROW = 200.0, 100.0
# A fit keeps several arrays over (unit, parameter), and many more over (parameter, parameter).
_BYTES_PER_SCORE, _SQUARE_MATRICES = 80.0, 10
_OWN_CGROUPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# The file that holds a control group's limit, in version 2 and in version 1.
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}


class SentOnce:
    """An object that another process builds once from its arguments, however often it is sent."""

    def __init__(self, *arguments: Any) -> None:
        self._arguments, self._token = arguments, uuid.uuid4().hex

    @cached_property
    def _pickled(self) -> bytes:
        return cloudpickle.dumps((type(self), self._arguments))

    def __reduce__(self) -> tuple[Any, ...]:
        _remember(self._token, self)
        return _receive, (self._token, self._pickled)


def _remember(token: str, built: Any) -> None:
    _RECEIVED[token] = built
    _RECEIVED.move_to_end(token)
    if len(_RECEIVED) > _MOST_RECEIVED:
        _RECEIVED.popitem(last=False)


def _receive(token: str, pickled: bytes) -> Any:
    if (built := _RECEIVED.get(token)) is None:
        kind, arguments = cloudpickle.loads(pickled)
        built = kind(*arguments)
        built._token = token
    _remember(token, built)
    return built


def check_executor(executor: Any) -> Executor | None:
    if hasattr(executor, "get_executor"):
        return executor.get_executor(pure=False)
    if executor is not None and not isinstance(executor, Executor):
        raise ModelError(
            "`executor` must be a `concurrent.futures.Executor` or a Dask client, "
            f"not {executor!r}."
        )
    context = getattr(executor, "_mp_context", None)
    if (
        isinstance(executor, ProcessPoolExecutor)
        and context
        and context.get_start_method() == "fork"
    ):
        raise ModelError(
            "`executor` forks its workers, and JAX hangs in a forked process. Create it with "
            '`mp_context=multiprocessing.get_context("spawn")`.'
        )
    return executor


def check_memory(request: str, n_bytes: float) -> None:
    if n_bytes > (total := min(_memory_limit(), _address_space_left())):
        raise ModelError(
            f"{request} needs about {n_bytes / _GIGABYTE:,.0f} GB of memory, and this process "
            f"may use {total / _GIGABYTE:.3g} GB. Ask for less, or split the work."
        )


def check_size(n_parameters: int, n_units: int) -> None:
    """Refuse a fit before JAX runs out of memory, which it does with an error of its own."""
    if n_parameters > MOST_PARAMETERS:
        raise ModelError(
            f"The model has {n_parameters:,} parameters, and a fit takes {MOST_PARAMETERS:,} at "
            "most. Merge the levels of a large factor, or make them random effects."
        )
    n_bytes = _BYTES_PER_SCORE * n_parameters * (n_units + _SQUARE_MATRICES * n_parameters)
    check_memory(f"A fit of {n_parameters:,} parameters to {n_units:,} rows", n_bytes)


def check_draws(draws: Any, least: int, argument: str = "draws") -> None:
    """For a simulation that keeps a few numbers from each draw."""
    check_count(argument, draws, least)
    check_memory(f"`{argument}={draws}`", _BYTES_PER_DRAW * draws)


def check_expansion(n_rows: float) -> None:
    """For work that needs a row for each observation of a frequency table."""
    check_memory(f"Expanding `counts` into {n_rows:,.0f} rows", _BYTES_PER_ROW * n_rows)


def _address_space_left() -> float:
    """What remains under `ulimit -v`, on a system that has such a limit."""
    if not hasattr(psutil, "RLIMIT_AS"):
        return np.inf
    process = psutil.Process()
    limit = process.rlimit(psutil.RLIMIT_AS)[0]
    return np.inf if limit == psutil.RLIM_INFINITY else limit - process.memory_info().vms


@cache
def _memory_limit() -> float:
    """The machine's memory, or less where a Linux control group limits it, as in a container."""
    limits = [psutil.virtual_memory().total]
    lines = _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else []
    for _, controller, path in (line.split(":", 2) for line in lines):
        if controller in _LIMIT_FILES:
            # A limit on any enclosing group applies too.
            own = PurePosixPath(path).relative_to("/")
            for group in (own, *own.parents):
                with suppress(OSError, ValueError):
                    file = _CGROUPS / controller / group / _LIMIT_FILES[controller]
                    limits.append(int(file.read_text()))
    return min(limits)


def run_all(
    work: Callable[[Task], Outcome],
    tasks: Sequence[Task],
    *,
    description: str,
    progressbar: bool,
    executor: Executor | None = None,
) -> Iterator[Outcome]:
    """The outcome of each task, in order."""
    size = 1 if executor is None else -(-len(tasks) // _MOST_SUBMISSIONS)
    groups = [tasks[first : first + size] for first in range(0, len(tasks), size)]
    with progress(description, len(tasks), progressbar) as advance, one_blas_thread():
        # An executor's `map` cancels what has not started when it is interrupted.
        for outcomes in (executor.map if executor else map)(partial(_each, work), groups):
            advance(len(outcomes))
            yield from outcomes


def _each(work: Callable[[Task], Outcome], tasks: Sequence[Task]) -> list[Outcome]:
    with one_blas_thread():
        return [work(task) for task in tasks]


@cache
def _thread_pools() -> ThreadpoolController:
    # Freeing one large block makes glibc keep smaller ones, where it would return each to the
    # system and fault it back in, which took half the time of a bootstrap.
    np.empty(30 * 2**20, np.uint8)
    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[Any]:
    """Idle BLAS threads spin, and take the cores that JAX's threads need.

    The number of threads belongs to the whole process. Threads that overlap would restore it in
    the wrong order, so only the main one changes it.
    """
    if threading.current_thread() is not threading.main_thread():
        return nullcontext()
    return _thread_pools().limit(limits=1, user_api="blas")
