"""Writes a program as LLVM code: a loop over blocks of lanes, and in it one over trials."""

from functools import partial

from dmpy_core.engine.codegen.arrays import Buffer, Variable
from dmpy_core.engine.codegen.builder import Builder
from dmpy_core.engine.codegen.control import Index, loop
from dmpy_core.engine.codegen.vector_math import REAL, WIDTH
from dmpy_core.engine.program import Program, row_size


def lower(program: Program, has_mask_registers: bool) -> str:
    """An LLVM module whose function `run` is the program, with the signature `program.ENTRY`."""
    with Builder(may_fuse=program.inexact.__contains__) as code:
        blocks, rows = Index("%lanes") // WIDTH, len(program.outputs)
        inputs = Buffer("%inputs", (program.inputs, blocks))
        shape = (rows, Index("%room"), blocks) if program.is_per_trial else (rows, blocks)
        outputs = Buffer("%outputs", shape)
        for block in loop(blocks):
            _write_block(code, program, block, inputs, outputs, has_mask_registers)
    return code.module("ptr %inputs, ptr %outputs, ptr %table, i64 %lanes, i64 %room")


def _write_block(
    code: Builder,
    program: Program,
    block: Index,
    inputs: Buffer,
    outputs: Buffer,
    has_mask_registers: bool,
) -> None:
    def load(array: Buffer, *key: object) -> str:
        # Nothing that a program reads ever changes, so the builder may place this where it likes.
        return code.emit(f"load {REAL}, ptr {array.view(key).pointer}, align 1")

    code.leaves["lane"] = lambda row: load(inputs, row, block)
    if program.carries or program.is_per_trial:
        address, count = (Buffer("%table", (inputs.shape[1], 2), "i64")[block, i] for i in (0, 1))
        width = row_size(program.columns, program.flags)
        data = Buffer(code.emit(f"inttoptr i64 {address} to ptr"), (count, width))
        carried = {carry.leaf: Variable(carry.start) for carry in program.carries}

        def read_carries() -> None:
            for each, variable in carried.items():
                code.remember(each, code.number(variable.value))

        for trial in loop(count):
            flags = data.view((trial, program.columns)).pointer
            code.leaves["column"] = partial(load, data, trial)
            code.leaves["flag"] = partial(
                code.mask_at, flags, has_mask_registers=has_mask_registers
            )
            read_carries()
            for row, each in enumerate(program.outputs if program.is_per_trial else ()):
                outputs[row, trial, block] = each
            for carry in program.carries:
                carried[carry.leaf].value = carry.next
        read_carries()
    for row, each in enumerate(() if program.is_per_trial else program.outputs):
        outputs[row, block] = each
