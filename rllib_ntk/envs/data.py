"""Data in `env_config`: files that are named by a relative path, and arrays and tables that Python gave."""

import hashlib
import io
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rllib_ntk.errors import InputError

DATA, STORED = "data", "$data"  # the folder of a run, and the key that points into it
_ABOUT_A_PATH = re.compile(r"path|dir|folder|file|root", re.IGNORECASE)


def _mapped(value: Any, change: Callable[[str, Any], Any], key: str = "") -> Any:
    """The same tree, with `change` applied to each leaf and its key. What is not changed is not copied."""
    if isinstance(value, Mapping) and STORED not in value:
        changed: Any = {name: _mapped(inner, change, str(name)) for name, inner in value.items()}
        return value if all(changed[name] is value[name] for name in value) else changed
    if type(value) in (list, tuple):
        changed = type(value)(_mapped(inner, change, key) for inner in value)
        return value if all(new is old for new, old in zip(changed, value, strict=True)) else changed
    return change(key, value)


def _file(key: str, value: Any, folder: Path) -> Path | None:
    """Text counts as a path if something is there, and it or its key looks like one."""
    if not (isinstance(value, str | Path) and 0 < len(str(value)) < 256 and "\0" not in str(value)):
        return None
    looks = isinstance(value, Path) or Path(value).suffix or "/" in value or _ABOUT_A_PATH.search(key)
    return folder / value if looks and not Path(value).is_absolute() and (folder / value).exists() else None


def names_a_file(settings: Mapping[str, Any], folder: Path) -> bool:
    """Whether they hold a path that starts at `folder`."""
    return _mapped(settings, lambda key, value: _file(key, value, folder) or value) is not settings


def opened(settings: Mapping[str, Any], folder: Path) -> Any:
    """As the environment gets them: with full paths, and with what was stored read back."""

    def change(key: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            return _read(folder / str(value[STORED]))
        return type(value)(path.resolve()) if (path := _file(key, value, folder)) else value

    return _mapped(settings, change)


def anchored(settings: Mapping[str, Any], run: Path) -> Any:
    """With what is stored in that `run` named by its full path."""
    return _mapped(
        settings, lambda _, value: {STORED: str(run / value[STORED])} if isinstance(value, Mapping) else value
    )


def set_aside(settings: Mapping[str, Any]) -> tuple[Any, dict[str, bytes]]:
    """The settings with each array or table replaced by a name, and the files of those names."""
    files = {}

    def change(key: str, value: Any) -> Any:
        file = io.BytesIO()
        if isinstance(value, Mapping) and Path(value[STORED]).is_file():
            suffix = Path(value[STORED]).suffix
            file.write(Path(value[STORED]).read_bytes())
        elif isinstance(value, np.ndarray) and value.ndim and not value.dtype.hasobject:
            suffix = ".npy"
            np.save(file, value)
        elif hasattr(value, "to_parquet"):
            suffix = ".parquet"
            value.to_parquet(file)
        else:
            return value
        files[name := f"{DATA}/{hashlib.sha256(file.getvalue()).hexdigest()[:16]}{suffix}"] = file.getvalue()
        return {STORED: name}

    return _mapped(settings, change), files


def _read(path: Path) -> Any:
    try:
        if path.suffix == ".npy":
            return np.load(path)
        import pandas

        return pandas.read_parquet(path)
    except (OSError, ValueError) as error:
        raise InputError(
            f"env_config: {path} cannot be read ({error}). Copy the run folder again, whole."
        ) from None
