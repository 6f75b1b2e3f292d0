"""Finds Python that tracing would silently get wrong, such as `x is True` or `except
OverflowError`.
"""

import dis
from itertools import pairwise
from types import CodeType

from dmpy_core.language.tracer import branching
from dmpy_core.language.tracer.rewriting import codes_in

_ARITHMETIC_ERRORS = {"ArithmeticError", "FloatingPointError", "OverflowError", "ZeroDivisionError"}
_EVERY_ERROR = {"Exception", "BaseException"}
# These raise ValueError outside their domain.
_LIMITED = {"log", "log2", "log10", "log1p", "sqrt", "pow", "acos", "asin", "atanh", "int"}
_NEVER_RAISES = (
    "arithmetic gives inf or NaN and never raises, so `except` would miss it. Test with `if` "
    "instead, as in `1 / n if n > 0 else 0`"
)


def find_untraceable_code(code: CodeType) -> str | None:
    """The first such problem in a user's function, with its line, or None."""
    for each in codes_in(code) if branching.is_users_file(code.co_filename) else ():
        uncaught = _ARITHMETIC_ERRORS | _EVERY_ERROR
        if _LIMITED.intersection(each.co_names):
            uncaught |= {"ValueError"}
        loaded: set[str] = set()
        for before, step in pairwise(dis.get_instructions(each)):
            if before.opname in ("LOAD_GLOBAL", "LOAD_ATTR"):
                loaded.add(before.argval)
            elif before.opname not in ("BUILD_TUPLE", "PUSH_NULL"):
                loaded = set()
            is_constant = isinstance(before.argval, bool) or before.argval == "nan"
            is_stored_outside = step.opname == "STORE_DEREF" and step.argval in code.co_freevars
            is_handler = step.opname == "CHECK_EXC_MATCH" or "suppress" in loaded
            is_bare_handler = (before.opname, step.opname) == ("PUSH_EXC_INFO", "POP_TOP")
            if step.opname == "IS_OP" and is_constant:
                problem = "`is` cannot test a number. Use == or math.isnan"
            elif is_bare_handler or (is_handler and loaded & uncaught):
                problem = _NEVER_RAISES
            elif step.opname == "STORE_GLOBAL" or is_stored_outside:
                problem = f"it changes {step.argval!r}, outside it. Keep memory in a state"
            else:
                continue
            line = step.positions and step.positions.lineno
            return f"{problem}.\n  at {branching.describe_line(each, line or each.co_firstlineno)}"
    return None
