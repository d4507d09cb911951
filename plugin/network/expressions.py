"""Arithmetic on `$parameters`. Only the syntax listed here is interpreted; nothing is executed."""

import ast
import operator
import re
from collections.abc import Callable
from typing import Any

from ..utils.spelling import unknown

_MAX_LENGTH = 300
_MAX_MAGNITUDE = 2**63
_MAX_ITEMS = 10_000
_PREFIX = "parameter_"  # replaces the `$`; without it `$in` would parse as a keyword

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "len": len,
    "min": min,
    "max": max,
    "sum": lambda values: sum(values),
    "int": int,
    "round": lambda value: round(value),
}


def parameter_name(text: Any) -> str | None:
    """The `x` of a bare `$x`."""
    match = re.fullmatch(r"\$(\w+)", text) if isinstance(text, str) else None
    return match[1] if match else None


def calculate(text: str, read: Callable[[str], Any]) -> Any:
    """The value of an expression, in which `read` gives each `$name`.

    >>> calculate("$widths[-1] // 2", {"widths": [16, 64]}.get)
    32
    """
    tree = _parse(text)
    try:
        return _evaluate(tree, read)
    except (TypeError, LookupError, ArithmeticError, SyntaxError) as error:
        raise ValueError(f"cannot compute {text!r}: {error}") from None


def texts_in(written: str) -> list[str]:
    """List each text that a value of a spec can come to, whatever its parameters are.

    >>> texts_in("'relu' if $in > 8 else 'tanh'")
    ['relu', 'tanh']
    """
    if "$" not in written.replace("$$", ""):
        return [written.replace("$$", "$")]
    try:
        nodes = ast.walk(_parse(written))
    except ValueError:
        return []
    return [n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)]


def _parse(text: str) -> ast.expr:
    if len(text) > _MAX_LENGTH:
        raise ValueError(f"an expression has at most {_MAX_LENGTH} characters, got {len(text)}")
    try:
        return ast.parse(re.sub(r"\$(?=\w)", _PREFIX, text.strip()), mode="eval").body
    except SyntaxError as error:
        raise ValueError(f"cannot read the expression {text!r}: {error.msg}") from None


def _evaluate(node: ast.expr | None, read: Callable[[str], Any]) -> Any:
    def value(child: ast.expr | None) -> Any:
        return _evaluate(child, read)

    match node:
        case None:
            return None
        case ast.Constant(constant):
            return constant
        case ast.Name(name) if name.startswith(_PREFIX):
            return read(name.removeprefix(_PREFIX))
        case ast.Name(name):
            raise SyntaxError(f"{name!r} is not allowed; write ${name} for a parameter")
        case ast.List(items):
            return [value(item) for item in items]
        case ast.Subscript(container, index):
            if isinstance(whole := value(container), str):  # `texts_in` would miss the new text
                raise TypeError(f"expected a list or a mapping to index, got {whole!r}")
            return whole[value(index)]
        case ast.Slice(lower, upper, step):
            return slice(value(lower), value(upper), value(step))
        case ast.IfExp(condition, chosen, otherwise):
            return value(chosen if value(condition) else otherwise)
        case ast.BoolOp(op, operands):
            stops_at = isinstance(op, ast.Or)  # `or` stops at a true operand, `and` at a false one
            for operand in operands:
                result = value(operand)
                if bool(result) == stops_at:
                    break
            return result
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](value(operand))
        case ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](value(left), value(right))
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _arithmetic(op, value(left), value(right))
        case ast.Call(ast.Name(name), arguments, []):
            if name not in _FUNCTIONS:
                raise SyntaxError(unknown("function", name, _FUNCTIONS))
            return _FUNCTIONS[name](*map(value, arguments))
    raise SyntaxError(f"{ast.unparse(node).replace(_PREFIX, '$')!r} is not allowed here")


def _arithmetic(op: ast.operator, left: Any, right: Any) -> Any:
    if isinstance(op, ast.Add) and isinstance(left, list) and isinstance(right, list):
        if len(left) + len(right) > _MAX_ITEMS:
            raise OverflowError("the list is too long")
        return left + right
    if isinstance(op, ast.Mult) and isinstance(left, list) and isinstance(right, int):
        if len(left) * right > _MAX_ITEMS or any(isinstance(item, list) for item in left):
            raise OverflowError("the list is too long")
        return left * right
    if not (isinstance(left, int | float) and isinstance(right, int | float)):
        raise TypeError(f"expected two numbers, got {left!r} and {right!r}")
    if isinstance(op, ast.Pow) and abs(right) > 64:
        raise OverflowError("the power is too large")
    result = _OPERATORS[type(op)](left, right)
    if not abs(result) < _MAX_MAGNITUDE:
        raise OverflowError("the result is too large")
    # A whole quotient becomes an int, so that `$in / 2` can be a width.
    return int(result) if isinstance(op, ast.Div) and result.is_integer() else result
