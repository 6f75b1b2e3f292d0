"""Writes a program as LLVM code: a loop over blocks of lanes, and in it one over trials."""

import math
from collections.abc import Sequence

from dmpy_core.engine.array_code import ArrayWriter
from dmpy_core.engine.codegen.arrays import Buffer, Variable
from dmpy_core.engine.codegen.builder import Builder
from dmpy_core.engine.codegen.control import Index, loop
from dmpy_core.engine.codegen.vector_math import REAL, WIDTH
from dmpy_core.engine.program import Program, row_size
from dmpy_core.graph.arrays import elements
from dmpy_core.graph.nodes import ZERO, Node


def lower(program: Program, has_mask_registers: bool) -> str:
    """An LLVM module whose function `run` is the program, with the signature `program.ENTRY`."""
    with Builder(may_fuse=program.inexact.__contains__) as code:
        code.has_mask_registers = has_mask_registers
        blocks, rows = Index("%lanes") // WIDTH, len(program.outputs)
        inputs = Buffer("%inputs", (program.inputs, blocks))
        shape = (rows, Index("%room"), blocks) if program.is_per_trial else (rows, blocks)
        outputs = Buffer("%outputs", shape)
        for block in loop(blocks):
            _write_block(code, program, block, inputs, outputs)
        if code.scratch:
            _allocate(code)
    return code.module("ptr %inputs, ptr %outputs, ptr %table, i64 %lanes, i64 %room")


def _allocate(code: Builder) -> None:
    """Give the arrays memory for the length of one call, with each vector in one cache line."""
    sizes = [math.prod(shape) for _, shape in code.scratch]
    code.declarations |= dict.fromkeys(["declare ptr @malloc(i64)", "declare void @free(ptr)"])
    code.declarations["declare ptr @llvm.ptrmask.p0.i64(ptr, i64)"] = None
    code.variables += [
        f"%memory = call ptr @malloc(i64 {8 * WIDTH * (sum(sizes) + 1)})",
        f"%beyond = getelementptr {REAL}, ptr %memory, i64 1",
        f"%aligned = call ptr @llvm.ptrmask.p0.i64(ptr %beyond, i64 {-8 * WIDTH})",
    ]
    for i, (pointer, _) in enumerate(code.scratch):
        code.variables.append(
            f"{pointer} = getelementptr {REAL}, ptr %aligned, i64 {sum(sizes[:i])}"
        )
    code.do("call void @free(ptr %memory)")


def _load(code: Builder, array: Buffer, *key: object) -> str:
    # Inputs and data never change, so the builder may place this where it likes.
    return code.emit(f"load {REAL}, ptr {array.view(key).pointer}, align 1")


def _write_block(
    code: Builder, program: Program, block: Index, inputs: Buffer, outputs: Buffer
) -> None:
    code.special["lane"] = lambda each: _load(code, inputs, each.key, block)
    writer = ArrayWriter(code, program.together)
    if program.carries or program.is_per_trial:
        _write_trials(code, writer, program, block, outputs)
    if not program.is_per_trial:
        writer.prepare(each for each in program.outputs if program.has_arrays)
        for row, each in enumerate(program.outputs):
            outputs[row, block] = each


def _write_trials(
    code: Builder, writer: ArrayWriter, program: Program, block: Index, outputs: Buffer
) -> None:
    address, count = (Buffer("%table", (outputs.shape[-1], 2), "i64")[block, i] for i in (0, 1))
    width = row_size(program.columns, program.flags)
    data = Buffer(code.emit(f"inttoptr i64 {address} to ptr"), (count, width))
    numbers = [carry for carry in program.carries if not carry.leaf.shape]
    tables = [carry for carry in program.carries if carry.leaf.shape]
    by_trial = _by_first_row(program.outputs) if program.is_per_trial else {}
    if program.has_arrays:
        writer.prepare(_same_on_every_trial(program))
    for carry in tables:
        writer.start(carry.leaf, carry.start)
    carried = {carry.leaf: Variable(carry.start) for carry in numbers}

    def read_carries() -> None:
        for each, variable in carried.items():
            code.remember(each, code.number(variable.value))

    def read_row(trial: Index) -> None:
        flags = data.view((trial, program.columns)).pointer
        code.special["column"] = lambda each: _load(code, data, trial, each.key)
        code.special["flag"] = lambda each: code.mask_at(flags, each.key)

    for trial in loop(count):
        read_row(trial)
        read_carries()
        if program.has_arrays:
            writer.prepare([*(each for each in program.nodes if each.op == "reset")])
            writer.prepare([*by_trial.values(), *(carry.next for carry in numbers)])
        for row, each in by_trial.items():
            if each.shape:
                flat = writer.flattened(each)
                for i in loop(flat.size):
                    outputs[i + row, trial, block] = flat[i]
            else:
                outputs[row, trial, block] = each
        for carry in numbers:
            carried[carry.leaf].value = carry.next
        writer.advance({carry.leaf: carry.next for carry in tables})
    read_carries()


def _by_first_row(outputs: Sequence[Node]) -> dict[int, Node]:
    """The outputs, with an array in place of each run of all its elements."""
    found, row = {}, 0
    while row < len(outputs):
        found[row] = first = outputs[row]
        count = math.prod(first.args[0].shape) if first.op == "element" else 0
        is_first = 0 < count <= len(outputs) - row and set(first.args[1:]) == {ZERO}
        if is_first and list(outputs[row : row + count]) == list(elements(first.args[0]).flat):
            found[row] = first.args[0]
        row += math.prod(found[row].shape)
    return found


def _same_on_every_trial(program: Program) -> list[Node]:
    """The parts of the trials that need only the parameters, and lie outside every loop."""
    changing: set[Node] = set()
    for each in program.nodes:
        if each.op in ("column", "flag", "carry") or changing.intersection(each.args):
            changing.add(each)
    used = (arg for each in program.nodes if each in changing for arg in each.args)
    starts = (carry.start for carry in program.carries if not carry.leaf.shape)
    return [each for each in (*starts, *used) if each not in changing]
