"""Finding the user's code: a module, or a Python file beside the experiment."""

import hashlib
import importlib
import importlib.util
import os
import pkgutil
import sys
import traceback
from difflib import get_close_matches
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from rllib_ntk.errors import InputError, hint

# The command that Gymnasium advises fails on Python 3.14.
BOX2D = "pip install swig setuptools && pip install --no-build-isolation box2d-py"
_FILE_MODULE_PREFIX = "_rllib_ntk_file_"
_searched: list[str] = []  # the folders this module has put on sys.path
_latest: list[str] = []  # the last that it was asked for, which may have been there already


def search_folder(folder: Path) -> None:
    """Make the modules in `folder` importable, in preference to those of earlier experiments.

    Installed packages still come first, so a user's `queue.py` cannot break the standard library.
    """
    entry = str(folder.resolve())
    if _latest == [entry] and entry in sys.path:
        return
    _latest[:] = [entry]
    earlier = [other for other in _searched if other != entry]
    _forget_namesakes(entry, earlier)
    sys.path[:] = [other for other in sys.path if other not in _searched]
    _searched[:] = earlier if entry in sys.path else [*earlier, entry]
    sys.path.extend(reversed(_searched))
    importlib.invalidate_caches()


def _forget_namesakes(folder: str, earlier: list[str]) -> None:
    """Two experiments may each have their own `dynamics.py`."""
    names = {module.name for module in pkgutil.iter_modules([folder])}
    for name in [name for name in sys.modules if name.partition(".")[0] in names]:
        file, top = _file_of(sys.modules[name]), name.partition(".")[0]
        if file and any(
            file == Path(at, f"{top}.py") or file.is_relative_to(Path(at, top)) for at in earlier
        ):
            del sys.modules[name]


def source_beside(home: str, folder: Path | None) -> Path | None:
    """The file or package that `home` ("file.py" or "a.module") names in `folder`, if it is there."""
    base = folder or Path.cwd()
    if home.endswith(".py"):
        candidates = [base / os.path.expanduser(home)]
    else:
        top = home.partition(".")[0]
        candidates = [base / f"{top}.py", base / top] if top.isidentifier() else []
    return next((path.resolve() for path in candidates if os.path.exists(path)), None)


def import_home(home: str, folder: Path | None) -> ModuleType:
    """Import the part before the colon of "file.py:name" or "module:name"."""
    base = folder or Path.cwd()
    try:
        if home.endswith(".py"):
            return _import_file((base / Path(home).expanduser()).resolve())
        if source_beside(home, base):
            search_folder(base)
        return importlib.import_module(home)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{home}.".startswith(f"{error.name}."):
            known = [module.name for module in pkgutil.iter_modules([str(base), *sys.path])]
            near = "".join(f" Did you mean {name!r}?" for name in get_close_matches(home, known, 1, 0.8))
            raise InputError(
                f"env: there is no module {home!r}. Install it, or put it in {base}.{near}"
            ) from None
        if "Box2D" in (getattr(each, "name", None) for each in (error, error.__cause__)):
            raise InputError(f"env: this needs Box2D, which is built from source. Run `{BOX2D}`.") from None
        raise InputError(f"env: importing {home!r} failed with {describe(error)}") from error


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        beside = [file.name for file in path.parent.glob("*.py")]
        raise InputError(
            f"env: there is no file {path}. A relative path starts at the experiment's folder."
            + (f" {hint(path.name, beside)}" if beside else "")
        )
    search_folder(path.parent)
    # Named after its whole path, so that files of the same name in two folders stay apart.
    name = _FILE_MODULE_PREFIX + hashlib.sha256(bytes(path)).hexdigest()[:12]
    for loaded in (name, "__main__", path.stem):
        if _file_of(sys.modules.get(loaded)) == path:
            return sys.modules[loaded]
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader  # every path that ends in .py has a loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def attribute(module: ModuleType | None, name: str) -> Any:
    """`module.name`, where the name may be dotted; None if it is absent."""
    return reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module)


def loaded_from_file(thing: Any) -> bool:
    """Whether its module has a name that only this process can import."""
    return str(getattr(thing, "__module__", "")).startswith(_FILE_MODULE_PREFIX)


def path_to(thing: Any) -> str | None:
    """A "module:name" or "/absolute/file.py:name" that finds `thing` from any folder, if there is one."""
    home, name = getattr(thing, "__module__", ""), getattr(thing, "__qualname__", "")
    module = sys.modules.get(home)
    if not name or attribute(module, name) != thing:
        return None
    file = _file_of(module)
    if home == "__main__" or loaded_from_file(thing):
        return f"{file}:{name}" if file and file.suffix == ".py" else None
    if file and file.parent == folder_of(thing) and file.stem == home:
        return f"{file}:{name}"
    return f"{home}:{name}"


def folder_of(thing: Any) -> Path | None:
    """The running script's folder or the working folder, if that is where its module was found."""
    home = str(getattr(thing, "__module__", ""))
    file = _file_of(sys.modules.get(home))
    script = _file_of(sys.modules.get("__main__"))
    for folder in (*([script.parent] if script else []), Path.cwd(), *map(Path, _searched)):
        source = source_beside(home, folder)
        if file and source and file.is_relative_to(source) and not home.startswith("rllib_ntk."):
            return folder
    return None


def imported_from(folder: Path) -> set[Path]:
    """The Python files of the modules and packages in `folder` that this process has imported."""
    tops = {name.partition(".")[0] for name in list(sys.modules)} - {"rllib_ntk"}
    sources = {top: source for top in tops if (source := source_beside(top, folder))}
    return {
        file
        for name, module in list(sys.modules.items())
        if (source := sources.get(name.partition(".")[0])) and (file := _file_of(module))
        if file.suffix == ".py" and file.is_relative_to(source) and file.is_relative_to(folder)
        if file.is_file()
    }


def _file_of(module: ModuleType | None) -> Path | None:
    file = getattr(module, "__file__", None)
    return Path(file).resolve() if isinstance(file, str) else None


def describe(error: BaseException) -> str:
    """An exception from the user's code in one line, with where it was raised."""
    frames = traceback.extract_tb(error.__traceback__)[1:]
    frames = [frame for frame in frames if not frame.filename.startswith("<") and frame.filename != __file__]
    place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{place}"
