"""Places that are paths or URIs. A URI may hold credentials, and a query such as `?endpoint_override=`."""

from urllib.parse import unquote


def _parts(place: str) -> tuple[str, str, str, str]:
    """The scheme with its `://`, the credentials, the path and the query. A secret key may itself hold a slash."""
    scheme, separator, rest = place.partition("://")
    rest, _, query = rest.partition("?")
    credentials, _, path = rest.rpartition("@") if ":" in rest.partition("@")[0] else ("", "", rest)
    return scheme + separator, credentials, path.rstrip("/"), query


def redacted(place: str) -> str:
    """The place as it may be shown or stored: without a URI's credentials and query."""
    if "://" not in place:
        return place
    scheme, _, path, _ = _parts(place)
    return scheme + path


def scrubbed(text: str, place: str) -> str:
    """Another library's message about `place`, without what `redacted` hides."""
    if "://" not in place:
        return text
    _, credentials, _, query = _parts(place)
    text = text.replace(place, redacted(place))
    for secret in filter(None, (query, *credentials.split(":"))):
        text = text.replace(secret, "***").replace(unquote(secret), "***")
    return text


def joined(place: str, name: str) -> str:
    """`name` within `place`."""
    path, mark, query = place.partition("?") if "://" in place else (place, "", "")
    return f"{path.rstrip('/')}/{name}{mark}{query}"
