"""Writes a program as LLVM code: a loop over lanes, and in it one over trials."""

import math
from collections.abc import Sequence
from functools import reduce

from dmpy_core.engine.array_code import ArrayWriter
from dmpy_core.engine.codegen.arrays import Buffer, Variable, empty
from dmpy_core.engine.codegen.builder import Builder
from dmpy_core.engine.codegen.control import Index, loop
from dmpy_core.engine.codegen.vector_math import SINGLE, WIDTH
from dmpy_core.engine.program import Program, row_size
from dmpy_core.engine.row_code import RowWriter, has_long_rows, is_quicker_by_rows
from dmpy_core.engine.stages import Stage, changing_nodes, stages_of, waits_long
from dmpy_core.graph.arrays import elements
from dmpy_core.graph.nodes import ZERO, Node, Operand

# The trials that one stage runs before the next: few enough to stay in the fastest cache.
_TRIALS_AT_ONCE = 16


def lower(program: Program, has_avx512: bool) -> str:
    """An LLVM module whose function `run` is the program, with the signature `program.ENTRY`."""
    # Vectors wider than the processor's leave too few registers. They pay only where each step
    # waits long for the last, or where every trial writes a block's outputs to one cache line.
    is_by_rows = is_quicker_by_rows(program)
    is_wide = has_long_rows(program) if is_by_rows else waits_long(program) or program.is_per_trial
    width = WIDTH if has_avx512 or is_wide or program.precision is SINGLE else WIDTH // 2
    with Builder(program.inexact.__contains__, width, program.precision) as code:
        step = 1 if is_by_rows else width
        for turn in loop(Index("%lanes") // step):
            _Lanes(code, program, turn * step, step, has_avx512).write()
        if code.scratch:
            _allocate(code)
    return code.module("ptr %inputs, ptr %outputs, ptr %table, i64 %lanes, i64 %room")


def _allocate(code: Builder) -> None:
    """Give the arrays memory for the length of one call, with each vector in one cache line."""
    sizes, line = [math.prod(shape) for _, shape in code.scratch], 8 * WIDTH
    code.declarations |= dict.fromkeys(["declare ptr @malloc(i64)", "declare void @free(ptr)"])
    code.declarations["declare ptr @llvm.ptrmask.p0.i64(ptr, i64)"] = None
    code.variables += [
        f"%memory = call ptr @malloc(i64 {8 * code.width * sum(sizes) + line})",
        f"%beyond = getelementptr i8, ptr %memory, i64 {line}",
        f"%aligned = call ptr @llvm.ptrmask.p0.i64(ptr %beyond, i64 {-line})",
    ]
    for i, (pointer, _) in enumerate(code.scratch):
        code.variables.append(
            f"{pointer} = getelementptr {code.reals}, ptr %aligned, i64 {sum(sizes[:i])}"
        )
    code.do("call void @free(ptr %memory)")


class _Lanes:
    """Writes the program for `count` lanes from the `first`. One lane alone fills every vector."""

    def __init__(
        self, code: Builder, program: Program, first: Index, count: int, has_avx512: bool
    ) -> None:
        self._code, self._program, self._first, self._count = code, program, first, count
        self._has_avx512, self._offset = has_avx512, first % WIDTH
        self._arrays = RowWriter(code) if count == 1 else ArrayWriter(code, program.together)
        self._doubles = "double" if count == 1 else f"<{count} x double>"
        rows, lanes = len(program.outputs), Index("%lanes")
        shape = (rows, Index("%room"), lanes) if program.is_per_trial else (rows, lanes)
        self._outputs = Buffer("%outputs", shape, "double")
        inputs = Buffer("%inputs", (program.inputs, lanes), "double")
        code.special["lane"] = lambda each: self._load(inputs.view((each.key, first)))

    def _load(self, first: Buffer) -> str:
        # Inputs and data never change, so the builder may place this where it likes.
        code, vector = self._code, self._count if self._count > 1 else 0
        loaded = code.emit(f"load {self._doubles}, ptr {first.pointer}, align 8")
        numbers = code.converted(loaded, "double", code.scalar, vector)
        return numbers if vector else code.broadcast(numbers)

    def _store(self, value: Operand, *key: object) -> None:
        if self._program.adds_blocks:
            sums = Buffer("%outputs", (Index("%room"), self._outputs.size, WIDTH), "double")
            sums.view((*key[::-1], self._offset)).along_lanes()[()] += value
            return
        code, first = self._code, self._outputs.view((*key, self._first))
        doubles = code.converted(code.number(value), code.scalar, "double", code.width)
        if self._count == 1:
            doubles = code.emit(f"extractelement <{code.width} x double> {doubles}, i64 0")
        code.do(f"store {self._doubles} {doubles}, ptr {first.pointer}, align 8")

    def _flag(self, flags: str, byte: int) -> str:
        code = self._code
        if self._has_avx512 and self._count == WIDTH:
            place = code.emit(f"getelementptr i8, ptr {flags}, i64 {byte}")
            return code.emit(f"load {code.mask}, ptr {place}, align 1")
        which, byte = divmod(byte, code.precision.size // 8)
        place = code.emit(f"getelementptr {code.word}, ptr {flags}, i64 {which}")
        word = code.emit(f"load {code.word}, ptr {place}")
        if self._count < WIDTH:
            offset = code.emit(f"trunc i64 {self._offset} to i8")
            word = code.emit(
                f"lshr {code.word} {word}, {code.emit(f'zext i8 {offset} to {code.word}')}"
            )
        bits = [8 * byte + lane % self._count for lane in range(code.width)]
        return code.bits_as_mask(word, bits)

    def write(self) -> None:
        program = self._program
        if program.carries or program.totals or program.is_per_trial:
            self._write_trials()
        if not program.is_per_trial:
            self._prepare(program.outputs)
            for row, each in enumerate(program.outputs):
                self._store(each, row)

    def _prepare(self, roots: Sequence[Node]) -> None:
        if self._program.has_arrays:
            self._arrays.prepare(roots)

    def _write_trials(self) -> None:
        code, program = self._code, self._program
        table = Buffer("%table", (Index("%lanes"), 1 + WIDTH), "i64")[self._first // WIDTH]
        counts = [table[self._offset + 1 + lane] for lane in range(self._count)]
        count = reduce(lambda a, b: a.clip(b, a + b), counts)
        shape = (count, row_size(program.columns, program.flags), WIDTH)
        self._data = Buffer(code.emit(f"inttoptr i64 {table[0]} to ptr"), shape, "double")
        self._prepare(_same_on_every_trial(program))
        self._carried: dict[Node, Variable] = {}
        for carry in (*program.carries, *program.totals):
            if carry.leaf.shape:
                self._arrays.start(carry.leaf, carry.start)
            else:
                self._carried[carry.leaf] = Variable(carry.start)
        stages = stages_of(program)
        if len(stages) == 1:
            for trial in loop(count):
                self._write_trial(trial, {}, is_first=True, is_last=True)
        else:
            self._write_stages(stages, count)
        self._read_carries()

    def _write_stages(self, stages: Sequence[Stage], count: Index) -> None:
        passed = [each for stage in stages for each in stage.gives]
        memory, code = empty(_TRIALS_AT_ONCE, len(passed)), self._code
        for turn in loop((count + (_TRIALS_AT_ONCE - 1)) // _TRIALS_AT_ONCE):
            first = turn * _TRIALS_AT_ONCE
            for stage in stages:
                for i in loop((count - first).clip(0, _TRIALS_AT_ONCE)):
                    for each in stage.takes:
                        code.remember(each, code.number(memory[i, passed.index(each)]))
                    gives = {each: memory.view((i, passed.index(each))) for each in stage.gives}
                    self._write_trial(first + i, gives, stage is stages[0], stage is stages[-1])

    def _read_carries(self, carries: Sequence[Node] | None = None) -> None:
        for each in self._carried if carries is None else carries:
            self._code.remember(each, self._code.number(self._carried[each].value))

    def _write_trial(
        self, trial: Index, gives: dict[Node, Buffer], is_first: bool, is_last: bool
    ) -> None:
        """One stage of it. The first updates the carries, and the last the totals."""
        code, program, row = self._code, self._program, self._data[trial]
        code.special["column"] = lambda each: self._load(row.view((each.key, self._offset)))
        code.special["flag"] = lambda each: self._flag(row.view(program.columns).pointer, each.key)
        carries = [*(program.carries if is_first else ()), *(program.totals if is_last else ())]
        numbers = [carry for carry in carries if not carry.leaf.shape]
        self._read_carries([carry.leaf for carry in numbers])
        by_trial = _by_first_row(program.outputs) if program.is_per_trial else {}
        if is_first:
            self._prepare([each for each in program.nodes if each.op == "reset"])
            self._prepare([*by_trial.values(), *gives, *(carry.next for carry in numbers)])
        for first, each in by_trial.items():
            if not each.shape:
                self._store(each, first, trial)
                continue
            for i, element in self._arrays.elements(each):
                self._store(element, i + first, trial)
        for each, place in gives.items():
            place[()] = each
        for carry in numbers:
            self._carried[carry.leaf].value = carry.next
        self._arrays.advance({carry.leaf: carry.next for carry in carries if carry.leaf.shape})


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
    changing = changing_nodes(program)
    used = (arg for each in program.nodes if each in changing for arg in each.args)
    starts = (carry.start for carry in program.carries if not carry.leaf.shape)
    return [each for each in (*starts, *used) if each not in changing]
