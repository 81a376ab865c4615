"""How the library speaks: exceptions for bad input, and notes."""

import errno
import logging
from collections.abc import Iterator
from contextlib import contextmanager

ENDING_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU")
"""Those that terminals and schedulers stop a program with, and that it can catch. No system has them all."""


class DataError(ValueError):
    """Input that cannot give a trustworthy result. The message names the file, cause and remedy."""


class UsageError(DataError):
    """Options that do not go together, whatever the data. The message spells them as the command line does."""


def refuse_misuse(*rules: tuple[object, str]) -> None:
    """Raise a `UsageError` with the message of the first ``(is_wrong, message)`` that holds."""
    for is_wrong, message in rules:
        if is_wrong:
            raise UsageError(message)


def note(message: str) -> None:
    """Tell the user of an assumption or a count, through the ``hsqtool`` logger."""
    logging.getLogger("hsqtool").warning(message)


@contextmanager
def about(name: str) -> Iterator[None]:
    """Put a name, such as a file's, before the message of a `DataError` from inside."""
    try:
        yield
    except DataError as error:
        if str(error).startswith(name):
            raise
        raise DataError(f"{name}: {error}") from None


@contextmanager
def reading(name: str, what: str) -> Iterator[None]:
    """Act as `about` does, and for any other error too, where another library parses a damaged file."""
    with about(name):
        try:
            yield
        except Exception as error:  # parsers raise almost anything on damaged bytes
            # A damaged offset makes a parser seek before the file's start, which the system calls invalid.
            is_of_the_system = isinstance(error, OSError) and error.errno not in (None, 0, errno.EINVAL)
            if isinstance(error, DataError) or is_of_the_system:
                raise
            raise DataError(f"damaged or cut short, not readable as {what} ({error})") from error
