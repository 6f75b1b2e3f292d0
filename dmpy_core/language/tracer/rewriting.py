"""Compiles a function again from its source, with a change to its syntax tree."""

import ast
import dis
import linecache
from collections.abc import Iterator
from types import CodeType, FunctionType


def codes_in(code: CodeType) -> Iterator[CodeType]:
    """A code object, and those of the functions that it defines."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def rewritten(function: FunctionType, change: ast.NodeTransformer) -> CodeType | None:
    """The changed code; None without source, or if the file was edited since it was run."""
    code = function.__code__
    source = "".join(linecache.getlines(code.co_filename, function.__globals__))

    def compiled(tree: ast.AST) -> CodeType | None:
        module = compile(tree, code.co_filename, "exec", dont_inherit=True)  # type: ignore[call-overload]
        found = [each for each in codes_in(module) if _identity(each) == _identity(code)]
        return found[0] if len(found) == 1 else None

    try:
        tree = ast.parse(source)
        as_written = compiled(tree)
        if as_written is None or _meaning(as_written) != _meaning(code):
            return None
        return compiled(ast.fix_missing_locations(change.visit(tree)))
    except SyntaxError:
        return None


def _identity(code: CodeType) -> tuple:
    return code.co_qualname, code.co_firstlineno, code.co_freevars


def _meaning(code: CodeType) -> list[tuple]:
    # A notebook compiles a statement at a time, which changes how methods are called, and so
    # how far jumps go.
    return [
        (step.opname, step.positions)
        if step.opcode in dis.hasjrel or isinstance(step.argval, CodeType)
        else (step.opname, step.argval)
        for each in codes_in(code)
        for step in dis.get_instructions(each)
        if step.opname not in ("PUSH_NULL", "EXTENDED_ARG")
    ]
