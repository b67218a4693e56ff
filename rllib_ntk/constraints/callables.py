"""Python functions that stand for expressions. They are stored by import path and never pickled to disk."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rllib_ntk.errors import InputError


@dataclass(frozen=True)
class Call:
    """A function named as ``module:qualified.name`` and not imported yet."""

    path: str

    def load(self) -> Callable[..., Any]:
        try:
            function = pkgutil.resolve_name(self.path)
        except (ImportError, AttributeError, ValueError) as error:
            if self.path.startswith("__main__:"):
                raise InputError(
                    f"{self.path!r} was defined in the script that started training, and this process "
                    "has no such function. Define it here too, or move it to a module that can be imported."
                ) from error
            raise InputError(
                f"cannot import {self.path!r} ({error}). Write 'module:function', for a module on the path."
            ) from error
        if not callable(function):
            raise InputError(f"{self.path!r} is a {type(function).__name__}; name a function.")
        return function


def import_path(function: Call | Callable[..., Any]) -> str:
    """The path that imports this very function again."""
    if isinstance(function, Call):
        return function.path
    path = f"{getattr(function, '__module__', '')}:{getattr(function, '__qualname__', '')}"
    try:
        found = Call(path).load() == function
    except InputError:
        found = False
    if not found:
        raise InputError(
            f"{getattr(function, '__qualname__', function)} cannot be saved: a callable is stored by its "
            "import path, and a lambda, a local function or an object has none. Use an expression, or a "
            "function defined at the top of a module."
        )
    return path
