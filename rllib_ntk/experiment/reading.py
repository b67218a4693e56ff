"""Reading YAML 1.2, and so JSON, into plain data, with the line of every entry.

The data is built from the parser's events, so that a limit is enforced before anything has been
expanded, and no tag can construct an object.
"""

import copy
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import ScalarNode

from rllib_ntk.errors import InputError
from rllib_ntk.experiment.origins import Entry, Origins

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_VALUES = 200_000  # with every alias expanded

_TYPED = {f"tag:yaml.org,2002:{kind}" for kind in ("null", "bool", "int", "float")}  # dates stay text
_WHOLE_WITH_EXPONENT = re.compile(r"[-+]?\d+[eE]\+?\d+")
_IN_BRACES = (
    "Inside {...} and [...], write numbers as 0.95 or 100_000, put a space after each colon, and put "
    'quotes around text with a comma or brackets, as in {"obs[2]": 0.1}.'
)
_SYNTAX_ADVICE = [
    ("\xa0", "The line holds a no-break space. Type a plain one."),
    ("^```", "Remove the ``` lines."),
    (r"\t", "Use spaces, not tabs."),
    (r"[{\[].*\w\[", _IN_BRACES),
    ("", "Check the indentation, brackets and quotes."),
]


def read_yaml(path: str | Path) -> Any:
    """The data in a YAML or JSON file."""
    return read_with_origins(path)[0]


def read_with_origins(path: str | Path) -> tuple[Any, Origins]:
    """A YAML file's data, and the line that each entry is on."""
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"{path}: the file is larger than the limit of {MAX_BYTES:,} bytes.")
        text = content.decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None
    return parse_yaml(text, str(path))


def parse_yaml(text: str, name: str) -> tuple[Any, Origins]:
    """The data in `text`, which messages call `name`."""
    try:
        builder = _Builder(text, name)
        return builder.document(), builder.origins
    except InputError:
        raise
    except MarkedYAMLError as error:
        raise InputError(f"{name}, {_syntax_message(error, text)}") from None
    except (YAMLError, ValueError, OverflowError, AssertionError) as error:  # the scanner raises all of these
        reason = str(error).partition("\n")[0]
        raise InputError(f"{name}: not valid YAML ({reason}). Save it as plain UTF-8 text.") from None


def _syntax_message(error: MarkedYAMLError, text: str) -> str:
    line = (error.problem_mark or error.context_mark).line
    start = error.context_mark.line if error.context_mark else line
    context = f", {error.context} from line {start + 1}" if start != line else ""
    source = "".join(text.splitlines()[max(line - 1, 0) : line + 1])  # the cause may be a line earlier
    advice = next(advice for sign, advice in _SYNTAX_ADVICE if re.search(sign, source))
    return f"line {line + 1}: not valid YAML ({error.problem}{context}). {advice}"


class _Builder:
    def __init__(self, text: str, name: str) -> None:
        self.origins = Origins(name)
        self._events: Iterator[Any] = YAML(typ="safe", pure=True).parse(text)
        self._scalars = YAML(typ="safe", pure=True)  # a second one, so "%YAML 1.1" cannot make 011 octal
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # the value, its size and its depth
        self._size = 0
        self._deepest = 0

    def document(self) -> Any:
        found = None
        for event in self._events:
            if isinstance(event, events.DocumentStartEvent):
                value = self._value(next(self._events), ())
                if found is not None and value is not None:
                    raise self._error(event, "a second document starts here. Remove the `---`.")
                found = found if value is None else value
        return found

    def _error(self, event: Any, message: str) -> InputError:
        return InputError(f"{self.origins.name}, line {event.start_mark.line + 1}: {message}")

    def _count(self, event: Any, size: int, depth: int) -> None:
        self._size += size
        self._deepest = max(self._deepest, depth)
        if self._size > MAX_VALUES:
            raise self._error(event, f"more than the limit of {MAX_VALUES:,} values, with aliases expanded.")
        if depth > MAX_DEPTH:
            raise self._error(event, f"nested deeper than the limit of {MAX_DEPTH} levels.")

    def _value(self, event: Any, entry: Entry) -> Any:
        if isinstance(event, events.AliasEvent):
            return self._alias(event, entry)
        if event.tag is not None:
            raise self._error(
                event, "YAML tags are not allowed. Remove the `!...`; for negation write `not`."
            )
        size_before, deepest_before, self._deepest = self._size, self._deepest, 0
        if isinstance(event, events.ScalarEvent):
            self._count(event, 1 + len(event.value) // 100, len(entry))  # long text counts as several
            value = self._scalar(event)
        else:
            self._count(event, 1, len(entry))
            is_list = isinstance(event, events.SequenceStartEvent)
            value = self._list(entry) if is_list else self._mapping(entry, event.flow_style)
        if event.anchor is not None:
            self._anchors[event.anchor] = (value, self._size - size_before, self._deepest - len(entry))
        self._deepest = max(self._deepest, deepest_before)
        return value

    def _alias(self, event: Any, entry: Entry) -> Any:
        if event.anchor not in self._anchors:
            raise self._error(event, f"*{event.anchor} needs a complete &{event.anchor} above it.")
        value, size, depth = self._anchors[event.anchor]
        self._count(event, size, len(entry) + depth)
        return copy.deepcopy(value)

    def _scalar(self, event: Any) -> Any:
        text = event.value
        if event.style:  # JSON writes a character beyond U+FFFF as two escapes
            return text.encode("utf-16", "surrogatepass").decode("utf-16")
        tag = str(self._scalars.resolver.resolve(ScalarNode, text, (True, False)))
        if tag not in _TYPED:
            return text
        try:
            value = self._scalars.constructor.construct_document(ScalarNode(tag, text))
        except ValueError, IndexError:  # such as "0x_" and "-_"
            return text
        return int(value) if _WHOLE_WITH_EXPONENT.fullmatch(text) and abs(value) < 2**53 else value

    def _list(self, entry: Entry) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := next(self._events), events.SequenceEndEvent):
            self.origins.places[*entry, len(items)] = f"line {event.start_mark.line + 1}"
            items.append(self._value(event, (*entry, len(items))))
        return items

    def _mapping(self, entry: Entry, in_braces: bool) -> dict[Any, Any]:
        items: dict[Any, Any] = {}
        while not isinstance(event := next(self._events), events.MappingEndEvent):
            key = self._key(event, entry)
            if key in items:
                first = self.origins.places[*entry, key]
                raise self._error(event, f"{key!r} is given twice (first on {first}). Keep one.")
            self.origins.places[*entry, key] = f"line {event.start_mark.line + 1}"
            value = next(self._events)
            if in_braces and isinstance(value, events.ScalarEvent) and not (value.value or value.style):
                raise self._error(event, f"{event.value!r} has no value. {_IN_BRACES}")
            items[key] = self._value(value, (*entry, key))
        return self._merged(items, entry)

    def _key(self, event: Any, entry: Entry) -> str | int:
        if not isinstance(event, events.ScalarEvent):
            raise self._error(event, "a key must be a name or a number. Put it in quotes.")
        key = self._value(event, entry)
        return key if type(key) in (str, int) else event.value

    def _merged(self, items: dict[Any, Any], entry: Entry) -> dict[Any, Any]:
        """Apply `<<: *anchor`, under which the mapping's own keys win."""
        bases = items.pop("<<", [])
        for base in bases if isinstance(bases, list) else [bases]:
            if not isinstance(base, dict):
                raise self.origins.error((*entry, "<<"), "`<<` takes an alias of a mapping, such as *base.")
            items = base | items
        return items
