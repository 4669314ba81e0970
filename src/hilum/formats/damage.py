"""What a parser raises on a damaged file, as one line that names the file."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike

from hilum.core.errors import HilumError, InputError, RefusedError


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
