"""The experiments shipped with the package."""

from pathlib import Path

from rllib_ntk.errors import InputError, hint

_FOLDER = Path(__file__).parent / "presets"


def preset_names() -> list[str]:
    """Those of the shipped experiments."""
    return sorted(path.stem for path in _FOLDER.glob("*.yaml"))


def preset_text(name: str) -> str:
    """The preset's experiment file, comments included."""
    if name not in preset_names():
        raise InputError(f"There is no preset {name!r}. {hint(name, preset_names())}")
    return (_FOLDER / f"{name}.yaml").read_text(encoding="utf-8")


def presets() -> dict[str, str]:
    """Each preset's name, and the comment that its file starts with."""
    return {name: _first_comment(preset_text(name)) for name in preset_names()}


def _first_comment(text: str) -> str:
    return next((line.lstrip("# ") for line in text.splitlines() if line.startswith("#")), "")
