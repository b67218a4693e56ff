"""Messages for a name that is not known."""

from collections.abc import Iterable
from difflib import get_close_matches

MAX_LISTED = 30


def hint(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    by_lower_case = {option.lower(): option for option in known}
    if nearest := get_close_matches(name.lower(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[nearest[0]]!r}?"
    options = list(by_lower_case.values())
    if not options:
        return "No names are defined."
    more = ", ..." if len(options) > MAX_LISTED else "."
    return f"Known names: {', '.join(options[:MAX_LISTED])}{more}"
