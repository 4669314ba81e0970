"""The errors that Hilum raises. Each message is one line, fit to show a user."""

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
