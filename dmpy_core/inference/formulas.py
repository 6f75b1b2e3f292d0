"""Reads an effect formula into its terms. A formula names columns; it cannot run other code."""

import ast
import re
from collections.abc import Iterator
from itertools import combinations
from typing import Any, NamedTuple

from dmpy_core.errors import ConfigError

_FUNCTIONS = ("C", "I", "log", "log2", "log10", "exp", "center", "scale", "poly")
_CALLS = (*_FUNCTIONS, "np.log", "np.log1p", "np.exp", "np.sqrt", "np.abs", "contr.treatment")
_MOST_FACTORS = 4


class Factor(NamedTuple):
    """A column, or a function of columns. `text` is a formula of it alone."""

    text: str
    columns: tuple[str, ...]


def read_terms(parameter: str, formula: str) -> list[tuple[Factor, ...]]:
    """Each term's factors. An interaction brings its lower-order terms with it."""
    from formulaic import Formula, SimpleFormula
    from formulaic.errors import FormulaicError

    try:
        if not isinstance(formula, str):
            raise SyntaxError("It is not text.")
        parsed = Formula(formula.strip().removeprefix("~"))
        if not isinstance(parsed, SimpleFormula):
            raise SyntaxError("Give only the right-hand side, with no ~ or |.")
        written = [tuple(map(_factor, term.factors)) for term in parsed if term.degree]
        if any(len(term) > _MOST_FACTORS for term in written):
            raise SyntaxError(f"An interaction can have at most {_MOST_FACTORS} factors.")
    except (FormulaicError, SyntaxError) as error:
        raise ConfigError(
            f"The effects of {parameter!r}, {formula!r}, cannot be read: {first_line(error)} "
            "Write column names joined by + or *, such as 'drug + group', with `backticks` around "
            "a name that holds spaces or signs."
        ) from None
    terms: dict[frozenset[Factor], tuple[Factor, ...]] = {}
    for order in range(1, _MOST_FACTORS + 1):
        for term in written:
            for part in combinations(term, order):
                terms.setdefault(frozenset(part), part)
    return list(terms.values())


def variables_in(formula: str) -> set[str]:
    """The names that a formula reads, not all of which need be columns."""
    from formulaic import Formula

    return set(map(str, Formula(formula.strip().removeprefix("~")).required_variables))


def first_line(error: Exception) -> str:
    """Of another library's message, whose later lines are seldom for users."""
    return str(error).strip().partition("\n")[0]


def _factor(factor: Any) -> Factor:
    if factor.eval_method.value == "lookup":
        return Factor(f"`{factor.expr}`", (factor.expr,))
    # Backticks inside text would make formulaic read another expression than the one checked.
    pieces = re.split(r"`([^`]*)`", factor.expr)
    if any(mark in piece for piece in pieces[:-1:2] for mark in "'\"#"):
        raise SyntaxError(f"In {factor.expr}, put the column before any text in quotes.")
    quoted = {f"_quoted_{i}": name for i, name in enumerate(pieces[1::2])}
    pieces[1::2] = quoted
    names = _columns(ast.parse("".join(pieces).strip(), mode="eval").body)
    columns = tuple(dict.fromkeys(quoted.get(name, name) for name in names))
    if not columns:
        raise SyntaxError(f"{factor.expr} names no column.")
    return Factor(f"{{{factor.expr}}}", columns)


def _columns(node: ast.expr) -> Iterator[str]:
    """The names in an expression, which may hold only arithmetic and the known functions."""
    match node:
        case ast.Name(name):
            yield name
        case ast.Constant():
            pass
        case ast.UnaryOp(_, operand):
            yield from _columns(operand)
        case ast.BinOp(left, _, right) | ast.Compare(left, _, [right]):
            names = [*_columns(left), *_columns(right)]
            if not names:
                raise SyntaxError(f"Write {ast.unparse(node)} as one number.")
            yield from names
        case ast.Call(function, arguments, options) if ast.unparse(function) in _CALLS:
            for argument in [*arguments, *(option.value for option in options)]:
                yield from _columns(argument)
        case _:
            raise SyntaxError(
                f"{ast.unparse(node)} is not allowed. A formula takes arithmetic and "
                f"{', '.join(_CALLS)}; make anything else a column of the data."
            )
