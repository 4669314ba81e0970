"""Messages and progress bars on standard error, alike in every bundle."""

import errno
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from multiprocessing import parent_process
from typing import Any, TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from hilum.core.errors import HilumError
from hilum.core.text import one_line

Item = TypeVar("Item")

_OUT_OF_MEMORY = re.compile("out of memory|(can't|cannot|failed to) allocate|insufficient memory|bad_alloc", re.I)
_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_bars = Progress(
    TextColumn("{task.description}", markup=False),
    BarColumn(),
    MofNCompleteColumn(),
    TimeRemainingColumn(),
    console=_console,
    transient=True,
    redirect_stdout=False,
    # Notebooks and workers inherit settings that make rich take them for a terminal.
    disable=not (_console.is_terminal and _console.file.isatty()) or parent_process() is not None,
)


def say(message: str) -> None:
    """Prints one line; control characters from a file's header or name cannot reach the terminal."""
    _console.print(one_line(message))


class Bar:
    """A running progress bar."""

    def __init__(self, description: str, total: float | None) -> None:
        self.task = _bars.add_task(description, total=total)

    def advance(self, steps: float = 1) -> None:
        _bars.advance(self.task, steps)

    def update(self, **changes: Any) -> None:
        """Sets `description`, `completed` or `total`."""
        _bars.update(self.task, **changes)


@contextmanager
def progress_bar(description: str, total: float | None = None) -> Iterator[Bar]:
    """A bar that shows only on a terminal. Bars may nest."""
    bar = Bar(description, total)
    _bars.start()
    try:
        yield bar
    finally:
        _bars.remove_task(bar.task)
        if not _bars.tasks and not _bars.disable:
            _bars.stop()


def tracked(description: str, items: Sequence[Item]) -> Iterator[Item]:
    """The items, under a progress bar."""
    with progress_bar(description, len(items)) as bar:
        for item in items:
            yield item
            bar.advance()


def describe_error(error: BaseException) -> str:
    """One line for any error."""
    if isinstance(error, HilumError):
        return str(error)
    if is_out_of_memory(error):
        return "not enough memory for this input; close other programs, use fewer workers, or use a larger machine"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"{type(error).__name__}: {next(iter(str(error).strip().splitlines()), '')}"


def is_out_of_memory(error: BaseException) -> bool:
    """torch, OpenCV and ITK each have their own way of saying so."""
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return True
    if error.__cause__ is not None and is_out_of_memory(error.__cause__):
        return True
    return not isinstance(error, HilumError) and bool(_OUT_OF_MEMORY.search(str(error)))


def wants_tracebacks() -> bool:
    return bool(os.environ.get("HILUM_DEBUG"))


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Turns an error that a user can mend into one line and an exit status."""
    try:
        yield
    except Exception as error:
        if wants_tracebacks() or not (isinstance(error, HilumError | OSError) or is_out_of_memory(error)):
            raise
        say(f"error: {describe_error(error)}")
        raise SystemExit(getattr(error, "exit_status", 1)) from error
    except KeyboardInterrupt as interruption:
        say("interrupted")
        raise SystemExit(130) from interruption
