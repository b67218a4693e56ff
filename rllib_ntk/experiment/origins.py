"""Where each entry of an experiment came from, so that a message can point at it."""

from dataclasses import dataclass, field

from rllib_ntk.errors import InputError

type Entry = tuple[str | int, ...]  # keys and list positions, from the top of the document


@dataclass(frozen=True)
class Origins:
    """A file's name, and for each entry its line or the override that set it."""

    name: str | None = None
    places: dict[Entry, str] = field(default_factory=dict)

    def locate(self, entry: Entry) -> str:
        """Such as "a.yaml, line 3: ", for the entry or else for the nearest that encloses it."""
        enclosing = (entry[:length] for length in range(len(entry), 0, -1))
        place = next((self.places[outer] for outer in enclosing if outer in self.places), None)
        parts = [part for part in (self.name, place) if part]
        return f"{', '.join(parts)}: " if parts else ""

    def error(self, entry: Entry, message: str) -> InputError:
        return InputError(self.locate(entry) + message)

    def moved(self, entry: Entry, place: str) -> Origins:
        """These origins, with the entry and all within it coming from `place`."""
        kept = {other: old for other, old in self.places.items() if other[: len(entry)] != entry}
        return Origins(self.name, kept | {entry: place})

    def narrowed(self, entry: Entry, message: str) -> Entry:
        """The key within the entry that the message speaks of, if there is one."""
        for inner in self.places:
            key = inner[-1]
            signs = (f": {key}: ", f"key {key!r}", f"setting {key!r}", f"define {key!r}")
            if inner[:-1] == entry and any(sign in message for sign in signs):
                return inner
        return entry
