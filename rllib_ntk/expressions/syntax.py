"""Text to a syntax tree. Python's parser supplies the precedence; nothing is ever compiled or run.

The text is split into this language's own tokens first, and Python sees every name as a placeholder.
So a feature may be called ``lambda`` or ``µ``, and Python's other syntax never gets through.
"""

import ast
import re
from collections.abc import Iterator

from rllib_ntk.errors import InputError
from rllib_ntk.expressions.operations import LARGE

MAX_LENGTH = 4000
MAX_DEPTH = 100
KEYWORDS = ("and", "or", "not", "in")

_TOKEN = re.compile(
    r"""(?P<number>(?:[0-9]+(?:_[0-9]+)*\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    | (?P<text>"[^"]*"|'[^']*')
    | (?P<quoted>`[^`]+`)
    | (?P<name>(?:\w|[^\x00-\x7f\s≤≥≠−×°])+)
    | (?P<foreign>&&|\|\||===|!==|=>|=<|<>|//|<<|>>)
    | (?P<symbol>\*\*|[<>=!]=|[-+*/%<>()\[\],.])
    | (?P<other>\S)""",
    re.VERBOSE,
)
_INSTEAD = {
    "and": ("&&", "&", "AND", "And"),
    "or": ("||", "|", "OR", "Or"),
    "not": ("!", "~", "NOT", "Not"),
    "==": ("=", "===", "is"),
    "!=": ("<>", "!==", "≠"),
    ">=": ("=>", "≥"),
    "<=": ("=<", "≤"),
    "**": ("^",),
    "*": ("×",),
    "-": ("−",),
    "floor(a / b)": ("//",),
    "where(condition, a, b)": ("if", "?"),
}


def _not_allowed(token: str) -> InputError:
    for right, wrong in _INSTEAD.items():
        if token in wrong:
            return InputError(f"{token!r} is not part of the language. Write {right!r}.")
    return InputError(f"{token!r} is not part of the language. Write a formula like 'abs(x) < 2 and v > 0'.")


def _tokens(text: str) -> Iterator[tuple[str, str]]:
    """Kinds and texts. Two operands in a row are refused here, where the message can quote both."""
    previous, after_operand = "", False
    for match in _TOKEN.finditer(text):
        kind, token = str(match.lastgroup), match[0]
        if kind == "name" and token in KEYWORDS and previous != ".":
            kind = "symbol"
        if kind in ("foreign", "other") or (kind == "name" and not token.isidentifier()):
            raise _not_allowed(token)
        if kind != "symbol" and after_operand:
            for word in (token, previous):
                if any(word in wrong for wrong in _INSTEAD.values()):
                    raise _not_allowed(word)
            raise InputError(
                f"an operator is missing between {previous!r} and {token!r}. Write a number with no unit, "
                "like 10, and a product with a star, like 2 * x."
            )
        yield kind, token
        previous, after_operand = token, kind != "symbol" or token in ")]"


def _python_token(kind: str, token: str, names: list[str]) -> str:
    if kind == "number":
        if float(token) > LARGE:
            raise InputError(f"{token[:20]} is too large. Numbers go up to {LARGE:g}.")
        return repr(float(token))
    if kind == "text":
        return ascii(token[1:-1])
    if kind == "symbol":
        return token
    names.append(token.strip("`"))
    return f"n{len(names) - 1}"


def read(text: str) -> ast.expr:
    """The syntax tree of ``text``, at most MAX_DEPTH deep."""
    if len(text) > MAX_LENGTH:
        raise InputError(
            f"it has {len(text):,} characters; the limit is {MAX_LENGTH:,}. Split it with define."
        )
    names: list[str] = []
    source = " ".join(_python_token(kind, token, names) for kind, token in _tokens(text))
    too_deep = InputError(f"it is nested more than {MAX_DEPTH} deep. Split it with define.")
    try:
        tree = ast.parse(source, mode="eval").body
    except RecursionError, MemoryError:
        raise too_deep from None
    except SyntaxError as error:
        if "too many nested" in error.msg:
            raise too_deep from None
        unpaired = any(text.count(left) != text.count(right) for left, right in ("()", "[]"))
        fix = "Its brackets do not pair up." if unpaired else "Write one like 'abs(x) < 2 and v > 0'."
        raise InputError(f"it is not a complete expression. {fix}") from None
    if isinstance(tree, ast.Tuple):
        if comma := re.search(r"(\d+),(\d+)", text):
            raise InputError(f"{comma[0]} has a comma. Write {comma[1]}.{comma[2]}.")
        raise InputError("it is a list of expressions. Join conditions with 'and' or 'or'.")
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH + 2):
        for node in level:
            if isinstance(node, ast.Name):
                node.id = names[int(node.id[1:])]
            elif isinstance(node, ast.Attribute):
                node.attr = names[int(node.attr[1:])]
        level = [child for node in level for child in ast.iter_child_nodes(node)]
        if not level:
            return tree
    raise too_deep


def variables(tree: ast.expr) -> set[str]:
    """The names that a tree reads, apart from the functions it calls."""
    called = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in called}
