"""The errors a user can cause. The command line prints them without a traceback."""

import errno
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

MAX_LISTED = 30
_SHORT_OF_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class InputError(ValueError):
    """A file, option or declaration cannot be used. The message names the entry and the fix."""


class EnvironmentFault(RuntimeError):
    """The environment raised, or returned something that cannot be learned from."""


def explanation(error: BaseException) -> str | None:
    """What to tell the user about a mistake of hers or a fault of her machine. None for a fault of this package."""
    if isinstance(error, InputError | EnvironmentFault):
        return str(error)
    # torch and Ray each have an OutOfMemoryError of their own, and torch's allocator on the CPU has none.
    short = isinstance(error, MemoryError) or "OutOfMemory" in type(error).__name__
    if short or re.search("(can't|cannot) allocate memory|bad_alloc", str(error), re.IGNORECASE):
        cause = next(iter(str(error).strip().splitlines()), "MemoryError")
        return (
            f"out of memory ({cause}). Lower algorithm.batch_steps, algorithm.hidden or resources.envs_per_runner. "
            "A run can go on from its last checkpoint with --resume."
        )
    if isinstance(error, OSError) and error.errno in _SHORT_OF_ROOM:
        return f"the disk is full ({error}). Make room; a run can then go on from its last checkpoint with --resume."
    return str(error) if isinstance(error, OSError) and error.errno else None


@contextmanager
def in_entry(entry: str) -> Iterator[None]:
    """Puts ``entry`` in front of the message of any InputError raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{entry}: {error}") from error.__cause__


def hint(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    by_lower_case = {option.lower(): option for option in known}
    if nearest := get_close_matches(name.lower(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[nearest[0]]!r}?"
    options = list(by_lower_case.values())
    more = ", ..." if len(options) > MAX_LISTED else "."
    return f"Known names: {', '.join(options[:MAX_LISTED])}{more}"
