"""Parts of messages: the entry that is at fault, and the name that was probably meant."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

from rllib_ntk.errors import InputError

MAX_LISTED = 30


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
