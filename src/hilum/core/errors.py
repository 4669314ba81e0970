"""The errors that Hilum raises. Each message is one line, fit to show a user."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike


class HilumError(Exception):
    """Base of every error that a user, not a programmer, can mend."""

    exit_status = 1


class UsageError(HilumError):
    """An option or config key is wrong."""

    exit_status = 2


class InputError(HilumError):
    """A file, folder or stream cannot be read."""

    def __init__(self, source: str | PathLike[str], cause: str) -> None:
        super().__init__(source, cause)
        self.source = source
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.source}: {self.cause}"


class RefusedError(HilumError):
    """The input was read, but cannot support an answer."""


def describe_damage(error: BaseException) -> str:
    """The cause alone: the error's own text may hold a path, and so a patient's name."""
    if isinstance(error, OSError) and error.strerror:
        return f"cannot be read ({error.strerror.lower()})"
    return "is truncated or corrupt"


@contextmanager
def as_input_error(file: str | PathLike[str]) -> Iterator[None]:
    """Turns a refusal, and whatever a library raises while it reads `file`, into an InputError."""
    try:
        yield
    except RefusedError as error:
        raise InputError(file, str(error)) from None
    except (HilumError, MemoryError, ImportError):
        raise
    except Exception as error:  # A parser fed damaged bytes can raise anything.
        raise InputError(file, describe_damage(error)) from None
