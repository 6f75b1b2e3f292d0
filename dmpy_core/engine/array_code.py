"""Writes the loops of a graph's arrays, and reads and changes their elements.

An array holds a vector of lanes for each element. Where the data give each subject its own
position, each one's lanes are loaded or stored by themselves. So a trial costs what it touches.
"""

import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from dmpy_core.engine.codegen.arrays import Buffer, Variable, empty
from dmpy_core.engine.codegen.builder import Builder, as_real, from_register, in_any_lane
from dmpy_core.engine.codegen.control import Index, Whole, loop, loop_while, when
from dmpy_core.engine.codegen.vector_math import Precision
from dmpy_core.graph import arrays
from dmpy_core.graph.array_operations import LOOPS
from dmpy_core.graph.functions import add_up, maximum
from dmpy_core.graph.nodes import ONE, Node, apply, leaves, ordered, substitute, turn_of, where

_WHOLE_ARITHMETIC: dict[str, Callable[..., Whole]] = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a + b * -1,
    "multiply": lambda a, b: a * b,
}


def symbol_of(numbers: Node, precision: Precision) -> str:
    """The name under which machine code finds a constant array."""
    return f"{precision.name}s_{hashlib.sha256(numbers.key[0].encode()).hexdigest()}"


class ArrayWriter:
    """Gives a `Builder` the arrays. Loops that can run side by side become one."""

    def __init__(self, code: Builder, together: int) -> None:
        self._code, self._together = code, min(together, code.width)
        self._buffers: dict[Node, Buffer] = {}
        self._counters: dict[Node, Index] = {}  # of the loops that are open
        code.special |= {"element": self._element, "body": lambda _: "poison"}

    def allocate(self, array: Node) -> Buffer:
        """Memory for an array, with a spare row that takes the changes which do not apply."""
        return self._bind(array, self._memory(array.shape))

    def _memory(self, shape: tuple[int, ...]) -> Buffer:
        return Buffer(empty(shape[0] + 1, *shape[1:]).pointer, shape)

    def _bind(self, array: Node, buffer: Buffer) -> Buffer:
        self._buffers[array] = buffer
        self._code.remember(array, self._code.fresh())
        return buffer

    def elements(self, array: Node) -> Iterator[tuple[Whole, Node]]:
        """A loop over an array that has been prepared: each element's flat position, and value."""
        for at in self._over_single_numbers(array.shape):
            sizes = [math.prod(array.shape[axis + 1 :]) for axis in range(len(at))]
            yield sum(map(Index.__mul__, at, sizes)), self._buffers[array][at]

    def _over_single_numbers(self, shape: Sequence[int]) -> Iterator[tuple[Index, ...]]:
        for first in loop(shape[0]):
            for rest in self._over_single_numbers(shape[1:]) if shape[1:] else [()]:
                yield (first, *rest)

    def prepare(self, roots: Iterable[Node]) -> None:
        """Compute all that the roots need, but for what depends on a loop that is not yet open."""
        depths: dict[Node, int] = {}
        stages: dict[tuple, list[Node]] = defaultdict(list)
        ready = [x for x in ordered(roots, self._code) if x.free <= self._counters.keys()]
        for each in ordered(ready, self._code):
            is_loop = each.op in LOOPS or bool(each.shape)
            depths[each] = max([0, *(depths.get(arg, 0) for arg in each.args)]) + int(is_loop)
            if is_loop and each.free <= self._counters.keys():
                over = each.args[LOOPS[each.op] :] if each.op in LOOPS else ()
                stages[depths[each], over].append(each)
        for (_, over), loops in sorted(stages.items(), key=lambda stage: stage[0][0]):
            if over:
                self._write_loops(loops, over)
            else:
                for each in loops:
                    self._write_array(each)
        for each in ready:
            self._code.register(each)

    def _over(self, indices: Sequence[Node], roots: Sequence[Node]) -> Iterable[tuple[Index, ...]]:
        """Nested loops over the indices, with the roots ready in the innermost."""
        self.prepare(roots)
        if not indices:
            yield ()
            return
        for counter, value in self._turns(indices, roots):
            self._counters[indices[0]] = counter
            self._code.remember(indices[0], self._code.number(value))
            for inner in self._over(indices[1:], roots):
                yield (counter, *inner)
            del self._counters[indices[0]]

    def _turns(
        self, indices: Sequence[Node], roots: Sequence[Node]
    ) -> Iterator[tuple[Index, Node]]:
        """The loop over the first of the indices: its counter, and that as a graph."""
        for counter in loop(indices[0].key[1]):
            yield counter, as_real(counter)

    def _write_loops(self, loops: Sequence[Node], over: Sequence[Node]) -> None:
        bodies = [each.args[: LOOPS[each.op]] for each in loops]
        roots = [part for body in bodies for part in body]
        self.prepare(roots)
        results = [
            self._memory(each.shape)
            if each.shape
            else Variable(0 if each.op == "dot" else -math.inf)
            for each in loops
        ]
        for at in self._over(over, roots):
            for each, result, body in zip(loops, results, bodies, strict=True):
                if isinstance(result, Buffer):
                    result[at] = body[0]
                elif each.op == "largest":
                    self._gather(result, maximum(result.value, body[0]), at)
                else:
                    terms = map(self._code.number, (*body, result.value))
                    self._gather(result, from_register(self._code.call("fmuladd", *terms)), at)
        for each, result in zip(loops, results, strict=True):
            if isinstance(result, Buffer):
                self._bind(each, result)
            else:
                self._code.remember(each, self._code.number(self._gathered(each, result, at)))

    def _gather(self, total: Variable, following: Node, at: Sequence[Index]) -> None:
        """Take a reduction one turn further."""
        total.value = following

    def _gathered(self, reduction: Node, total: Variable, last: Sequence[Index]) -> Node:
        """A reduction's result, after the turn `last`."""
        return total.value

    def _write_array(self, each: Node) -> None:
        if each.op == "numbers":
            symbol, kind = f"@{symbol_of(each, self._code.precision)}", self._code.scalar
            self._code.declarations[f"{symbol} = external constant {kind}"] = None
            self._bind(each, Buffer(symbol, each.shape, kind))
        elif each.op == "stack":
            buffer = self.allocate(each)
            for i, part in enumerate(each.args):
                buffer[i] = self._buffers[part] if part.shape else part
        elif each.op == "repeat":
            self._write_repeat(each)
        elif each.op == "put":
            buffer = self.allocate(each)
            buffer[()] = self._buffers[each.args[0]]
            self._change(buffer, each)
        else:
            # Only the reset reads the carried array, which can therefore be reset where it is.
            condition, start, carried = each.args
            buffer, own = self._buffers[carried], arrays.indices(each.shape)
            with when(in_any_lane(condition)):
                fresh = arrays.element(start, own)
                for at in self._over(own, [fresh]):
                    buffer[at] = where(condition, fresh, buffer[at])
            self._bind(each, buffer)

    def _write_repeat(self, repeat: Node) -> None:
        """Turns go on while any lane's do. A lane that has finished keeps its values."""
        (arguments, following), given = turn_of(repeat), repeat.args[1:]
        variables = [Variable(start) for start in given[: len(following)]]
        for _ in loop_while(lambda: in_any_lane(variables[0].value > 0)):
            now = [variable.value for variable in variables]
            new = substitute(
                following, dict(zip(arguments, [*now, *given[len(now) :]], strict=True))
            )
            self.prepare(new)
            for variable, before, after in zip(variables, now, new, strict=True):
                variable.value = where(now[0] > 0, after, before)
        last = self.allocate(repeat)
        for i, variable in enumerate(variables):
            last[i] = variable.value

    def _whole(self, position: Node) -> Whole | None:
        """A position that is the same in all lanes, as a whole number; None for any other."""
        if position.is_constant:
            return int(position.key)
        if position.op == "index":
            return self._counters[position]
        if position.op == "position":
            # Where this differs from the graph's value, the element that is read is not used.
            inner = self._whole(position.args[0])
            return (
                inner.clip(0, int(position.args[1].key) - 1) if isinstance(inner, Index) else None
            )
        is_quotient = position.op == "floor" and position.args[0].op == "divide"
        if not (is_quotient or position.op in _WHOLE_ARITHMETIC):
            return None
        left, right = map(self._whole, position.args[0].args if is_quotient else position.args)
        if left is None or right is None:
            return None
        return left // right if is_quotient else _WHOLE_ARITHMETIC[position.op](left, right)  # type: ignore[operator]

    def _place(self, buffer: Buffer, positions: Sequence[Node]) -> tuple[Buffer, Node | None]:
        """The view at the positions that all lanes share, and each lane's further offset."""
        shared = [self._whole(position) for position in positions]
        axes = zip(positions, shared, buffer.strides, strict=False)
        offsets = [position * stride for position, whole, stride in axes if whole is None]
        view = buffer.view(tuple(0 if whole is None else whole for whole in shared))
        return view, add_up(offsets) if offsets else None

    def _addresses(self, view: Buffer, offset: Node) -> dict[range, str]:
        """Of the numbers of each run of lanes that have one offset."""
        code, width = self._code, self._code.width
        kind, has_lanes = f"<{width} x i32>", view.kind == code.reals
        is_from_data = all(each.op in ("column", "flag") for each in leaves([offset]))
        run, addresses = self._together if is_from_data else 1, {}
        numbers = offset * width if has_lanes else offset
        wholes = code.emit(f"fptosi {code.reals} {code.number(numbers)} to {kind}")
        for lane in range(0, width, run):
            step = code.emit(
                f"zext i32 {code.emit(f'extractelement {kind} {wholes}, i64 {lane}')} to i64"
            )
            first = code.emit(f"getelementptr {code.scalar}, ptr {view.pointer}, i64 {step}")
            own = code.emit(f"getelementptr {code.scalar}, ptr {first}, i64 {lane}")
            addresses[range(lane, lane + run)] = own if has_lanes else first
        return addresses

    def _element(self, each: Node) -> str:
        code, (view, offset) = self._code, self._place(self._buffers[each.args[0]], each.args[1:])
        if offset is None:
            return code.number(view[()])
        vector = "poison"
        for lanes, address in self._addresses(view, offset).items():
            count = len(lanes) if view.kind == code.reals else 1
            part = code.read(f"load <{count} x {code.scalar}>, ptr {address}, align 4")
            picks = [(lane - lanes[0]) % count for lane in range(code.width)]
            spread = code.shuffle(count, part, "poison", picks)
            picks = [lane + code.width if lane in lanes else lane for lane in range(code.width)]
            vector = code.shuffle(code.width, vector, spread, picks)
        return vector

    def _change(self, buffer: Buffer, change: Node) -> None:
        """Make a `put` in memory."""
        self._put(buffer, *change.args[1:])

    def _put(self, buffer: Buffer, value: Node, applies: Node, *positions: Node) -> None:
        code = self._code
        row, offset = self._place(buffer, positions)
        if applies is not ONE:
            everywhere = add_up(
                x * stride for x, stride in zip(positions, buffer.strides, strict=False)
            )
            row = buffer.view((0,) * len(positions))
            offset = where(applies, everywhere, math.prod(buffer.shape))  # type: ignore[arg-type]
        for at in self._over(arrays.indices(value.shape), []):
            new = self._buffers[value][at] if value.shape else value
            if offset is None:
                row[at] = new
                continue
            for lanes, address in self._addresses(row.view(at), offset).items():
                part = code.shuffle(code.width, code.number(new), "poison", lanes)
                code.do(f"store <{len(lanes)} x {code.scalar}> {part}, ptr {address}, align 4")

    def start(self, carried: Node, start: Node) -> None:
        """Make room for a carried array, and fill it."""
        own = arrays.indices(carried.shape)
        first, buffer = arrays.element(start, own), self.allocate(carried)
        for at in self._over(own, [first]):
            buffer[at] = first

    def advance(self, following: Mapping[Node, Node]) -> None:
        """Give each carried array its next value. Nothing may read the old values after this."""
        chains = {carried: arrays.changes_of(each) for carried, each in following.items()}
        self.prepare(
            part for _, chain in chains.values() for each in chain for part in each.args[1:]
        )
        rewritten: dict[tuple[int, ...], dict[Node, Node]] = defaultdict(dict)
        for carried, (base, _) in chains.items():
            if _carried_by(base) is not carried:
                rewritten[carried.shape][carried] = self._body_in_place(base)
        self.prepare(body for bodies in rewritten.values() for body in bodies.values())
        for shape, bodies in rewritten.items():
            self._overwrite(bodies, arrays.indices(shape))
        for carried, (_, chain) in chains.items():
            for change in chain:
                self._change(self._buffers[carried], change)

    def _overwrite(self, bodies: Mapping[Node, Node], own: Sequence[Node]) -> None:
        """Give carried arrays of one shape these elements, in one loop."""
        for at in self._over(own, list(bodies.values())):
            for carried, body in bodies.items():
                self._buffers[carried][at] = body

    def _body_in_place(self, array: Node) -> Node:
        """An array's element, in a form that a loop can compute as it overwrites carried ones."""
        own = arrays.indices(array.shape)
        if array.op == "array" and array not in self._code:
            reads = [x for x in arrays.inside_loop(array.args[0]) if x.op == "element"]
            of_carried = [x.args for x in reads if _carried_by(x.args[0]) is not None]
            if all(whole.shape == array.shape and at == own for whole, *at in of_carried):
                return array.args[0]
        return apply("element", array, *own)


def _carried_by(array: Node) -> Node | None:
    """The carried array whose memory this is, if any."""
    while array.op == "reset":
        array = array.args[2]
    return array if array.op == "carry" else None


def is_own_element(body: Node, carried: Node) -> bool:
    """Whether an array with this body is the carried array as it is."""
    is_read = body.op == "element" and _carried_by(body.args[0]) is carried
    return is_read and list(body.args[1:]) == arrays.indices(carried.shape)
