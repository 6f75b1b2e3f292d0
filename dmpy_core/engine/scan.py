"""The general path: a program under `pytensor.scan`, behind the kernel's own entry point."""

import ctypes
import threading
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.mode import Mode

from dmpy_core.engine.program import ENTRY, HEADER, WIDTH, Program, row_size
from dmpy_core.graph.nodes import Node, ordered

_NAMES = {
    "subtract": "sub", "multiply": "mul", "divide": "true_div", "negative": "neg", "power": "pow",
    "absolute": "abs", "less": "lt", "less_equal": "le", "equal": "eq", "not_equal": "neq",
    "logical_and": "and_", "logical_or": "or_", "logical_not": "invert", "where": "switch",
    "rint": "round",
}  # fmt: skip
# Compiling takes about as long as interpreting this many steps, and makes them 20 times faster.
# So a trial table is interpreted, and a fit soon is not.
INTERPRETED_STEPS = 20_000
_BUILDING = threading.Lock()


def tensors(roots: Sequence[Node], inputs: dict[Node, Any], like: Any) -> list[Any]:
    known = dict(inputs)

    def number(each: Node) -> Any:
        return known[each].astype("float64") if each.is_truth else known[each]

    for each in ordered(roots, inputs):
        if each.is_constant:
            known[each] = pt.constant(np.float64(each.key))
        elif each.op in ("equal", "not_equal") and each.args[0] is each.args[1]:
            # The test for a missing value, which PyTensor's rewrites would take as settled.
            is_missing = pt.isnan(number(each.args[0]))
            known[each] = ~is_missing if each.op == "equal" else is_missing
        elif each.op == "detach":
            known[each] = number(each.args[0])
        else:
            is_logic = each.op.startswith("logical")
            args = [known[arg] if is_logic else number(arg) for arg in each.args]
            known[each] = getattr(pt, _NAMES.get(each.op, each.op))(*args)
    return [pt.fill(like, number(root)) for root in roots]


def _function(program: Program, inputs: list[Node], is_compiled: bool) -> Any:
    """Takes (trials, columns, lanes) and each input; gives each stored row, then each trace."""
    data, vectors = pt.dtensor3("data"), [pt.dvector() for _ in inputs]
    given = dict(zip(inputs, vectors, strict=True))
    offsets = {"column": 0, "flag": program.columns}
    columns = {each: offsets[each.op] + each.key for each in program.nodes if each.op in offsets}
    carried = [carry.leaf for carry in program.carries]
    per_trial = [carry.next for carry in program.carries]
    per_trial += [row for rows in program.traces.values() for row in rows]

    def step(row: Any, *others: Any) -> list[Any]:
        known = dict(zip([*carried, *inputs], others, strict=True))
        return tensors(per_trial, known | {each: row[at] for each, at in columns.items()}, row[0])

    starts = tensors([carry.start for carry in program.carries], given, data[0, 0])
    histories = pytensor.scan(
        step,
        sequences=[data],
        outputs_info=starts + [None] * (len(per_trial) - len(starts)),
        non_sequences=vectors,
        return_updates=False,
        return_list=True,
    )
    last = {each: history[-1] for each, history in zip(carried, histories, strict=False)}
    stored = tensors([r for rows in program.lane.values() for r in rows], given | last, data[0, 0])
    build = partial(
        pytensor.function,
        [data, *vectors],
        stored + histories[len(carried) :],
        on_unused_input="ignore",
    )
    if is_compiled:
        return build()
    # Only this flag keeps the steps of a scan from going through the C compiler.
    with pytensor.config.change_flags(cxx=""):
        return build(mode=Mode("py", optimizer=None))


def _view(address: int, *shape: int, kind: Any = ctypes.c_double) -> np.ndarray:
    return np.ctypeslib.as_array(ctypes.cast(int(address), ctypes.POINTER(kind)), shape)


def scan_entry(program: Program) -> Any:
    """A C function that runs a program of lanes and trials."""
    inputs = [each for each in program.nodes if each.op == "lane"]
    lock, steps = threading.Lock(), 0

    @cache
    def built(is_compiled: bool) -> Any:
        with _BUILDING:
            return _function(program, inputs, is_compiled)

    built(False)  # here, an error can still reach the caller

    def run(arguments: int, tick: int) -> None:
        nonlocal steps
        table = _view(arguments, HEADER + 2 * len(program.arrays), kind=ctypes.c_int64)
        lanes, room = map(int, table[:2])
        at = dict(
            zip(program.arrays, table[HEADER::2] + tick * table[HEADER + 1 :: 2], strict=True)
        )
        targets = [r for n, rows in program.lane.items() for r in _view(at[n], len(rows), lanes)]
        for name, rows in program.traces.items():
            targets += list(_view(at[name], len(rows), room, lanes))
        blocks = _view(at["blocks"], lanes // WIDTH, 2, kind=ctypes.c_int64)
        data = np.empty((blocks[:, 1].max(), program.columns + program.flags, lanes))
        for block, (address, count) in enumerate(blocks):
            own = data[:, :, block * WIDTH : (block + 1) * WIDTH]
            values = _view(address, int(count), row_size(program.columns, program.flags), WIDTH)
            masks = values.reshape(count, -1)[:, program.columns * WIDTH :].view(np.uint8)
            bits = np.unpackbits(masks[:, : program.flags, None], axis=2, bitorder="little")
            own[:count] = np.concatenate([values[:, : program.columns], bits], axis=1)
            own[count:] = 0  # with no flag set, nothing is scored
        vectors = [_view(at[x.key[0]] + 8 * lanes * x.key[1], lanes).copy() for x in inputs]
        # An exception cannot cross the C boundary, so a failure has to show as NaN.
        for target in targets:
            target[...] = np.nan
        with lock, np.errstate(all="ignore"):
            steps += len(data)
            function = built(steps > INTERPRETED_STEPS)
            for target, result in zip(targets, function(data, *vectors), strict=True):
                target[: len(result)] = result

    return ENTRY(run)
