"""Imports point one way, counting those inside functions."""

import ast
from pathlib import Path

import rllib_ntk

PACKAGE = Path(rllib_ntk.__file__).parent
ORDER = [
    "errors",
    "transfers",
    "spaces",
    "expressions",
    "constraints",
    "core",
    "tabular",
    "policy",
    "envs",
    "experiment",
    "collect",
    "enforce",
    "agents",
    "verify",
    "evaluate",
    "storage",
    "train",
    "runs",
    "analysis",
    "cluster",
    "rllib",
    "cli",
    "__main__",
]


def imports():
    """(file, its layer, the dotted name that it imports, as a list)"""
    for file in sorted({*PACKAGE.rglob("*.py")} - {PACKAGE / "__init__.py"}):
        layer = file.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), f"{file} has a relative import"
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((file, layer, (prefix + alias.name).split(".")) for alias in node.names)


def test_a_folder_imports_only_those_before_it():
    backwards = [
        (file, name)
        for file, layer, name in imports()
        if name[0] == "rllib_ntk" and name[1] not in ["__version__", *ORDER[: ORDER.index(layer) + 1]]
    ]
    assert backwards == []


def test_only_the_shell_imports_ray():
    assert {layer for _, layer, name in imports() if name[0] == "ray"} == {"cluster", "rllib"}


def test_environments_and_experiments_import_no_torch():
    assert not {layer for _, layer, name in imports() if name[0] == "torch"} & {"envs", "experiment", "cli"}
