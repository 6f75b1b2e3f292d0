"""Compiles programs for this processor, and runs them."""

import contextlib
import ctypes
import hashlib
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, wraps
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numpy as np
from platformdirs import user_cache_path

from dmpy_core.engine.lowering import NOT_LOWERED, lower
from dmpy_core.engine.program import ENTRY, Blocks, Program
from dmpy_core.errors import ConfigError
from dmpy_core.support.progress import compiling
from dmpy_core.support.writing import appearing_whole

_LOCK = threading.RLock()
# Goes through rows of (function, arguments, period), tick after tick.
_TAPE = """
define void @run(ptr %rows, i64 %count, i64 %ticks) nounwind {
entry:
  br label %row
row:
  %tick = phi i64 [0, %entry], [%next_tick, %onward]
  %index = phi i64 [0, %entry], [%next_index, %onward]
  %at = getelementptr {ptr, ptr, i64}, ptr %rows, i64 %index
  %fields = load {ptr, ptr, i64}, ptr %at
  %period = extractvalue {ptr, ptr, i64} %fields, 2
  %phase = urem i64 %tick, %period
  %is_due = icmp eq i64 %phase, 0
  br i1 %is_due, label %call, label %onward
call:
  %function = extractvalue {ptr, ptr, i64} %fields, 0
  %arguments = extractvalue {ptr, ptr, i64} %fields, 1
  call void %function(ptr %arguments, i64 %tick)
  br label %onward
onward:
  %after = add i64 %index, 1
  %is_last = icmp eq i64 %after, %count
  %next_index = select i1 %is_last, i64 0, i64 %after
  %step = zext i1 %is_last to i64
  %next_tick = add i64 %tick, %step
  %more = icmp slt i64 %next_tick, %ticks
  br i1 %more, label %row, label %done
done:
  ret void
}
"""


def built_once[**P, R](build: Callable[P, R]) -> Callable[P, R]:
    """Caches a function that compiles programs; threads that want the same one wait for it."""
    cached: Any = lru_cache(maxsize=128)(build)

    @wraps(build)
    def locked(*args: P.args, **options: P.kwargs) -> R:
        with _LOCK:
            return cached(*args, **options)

    return locked


@dataclass(frozen=True)
class Ticking:
    """An array whose first axis is the tick of a `Tape`."""

    array: np.ndarray


# Arrays, `Ticking` ones and `Blocks` by name. "end" may say how many of the lanes to run, and
# "period" on every how many ticks.
type Arrays = Mapping[str, Any]


@dataclass(frozen=True)
class Compiled:
    """A program's entry point. `owner` keeps the code alive."""

    program: Program
    address: int
    owner: Any

    def arguments(self, arrays: Arrays, lanes: int) -> np.ndarray:
        """The table that the entry point takes. The caller keeps `arrays` alive."""
        room = [np.shape(arrays[name])[1] for name in self.program.traces]  # type: ignore[arg-type]
        table = [lanes, min(room, default=0), min(lanes, arrays.get("end", lanes))]
        for name in self.program.arrays:
            given = arrays[name]
            if isinstance(given, Ticking):
                array, step = given.array[0], given.array.strides[0]
            else:
                array, step = given.table if isinstance(given, Blocks) else given, 0
            if not array.flags.c_contiguous or array.itemsize != 8:
                raise TypeError(f"The array {name!r} must be contiguous and of 64-bit numbers.")
            table += [array.ctypes.data, step]
        return np.array(table, dtype=np.int64)

    def __call__(self, arrays: Arrays, lanes: int) -> None:
        table = self.arguments(arrays, lanes)
        ENTRY(self.address)(table.ctypes.data, 0)


class Tape:
    """A fixed list of calls, repeated without the interpreter or its lock."""

    def __init__(self, calls: Sequence[tuple[Compiled, Arrays]], lanes: int) -> None:
        self._calls = calls
        distinct = {(id(c), id(a)): (c, a) for c, a in calls}
        self._tables = {key: c.arguments(a, lanes) for key, (c, a) in distinct.items()}
        rows = [
            (c.address, self._tables[id(c), id(a)].ctypes.data, a.get("period", 1))
            for c, a in calls
        ]
        self._rows = np.array(rows, dtype=np.int64)

    def run(self, ticks: int) -> None:
        _tape_runner()[0](self._rows.ctypes.data, len(self._rows), ticks)


def compile_program(program: Program, engine: str = "auto") -> Compiled:
    """Machine code where every operation has a vector form ("kernel"), else PyTensor's "scan"."""
    if engine not in ("auto", "kernel", "scan"):
        raise ConfigError(f"engine is {engine!r}. Use 'auto', 'kernel' or 'scan'.")
    beyond = sorted({each.op for each in program.nodes} & NOT_LOWERED)
    if beyond and engine == "kernel":
        raise ConfigError(f"The kernel has no {beyond[0]}. Leave `engine` at 'auto'.")
    if beyond or engine == "scan":
        from dmpy_core.engine.scan import scan_entry

        with compiling():
            entry = scan_entry(program)
        return Compiled(program, ctypes.cast(entry, ctypes.c_void_p).value or 0, entry)
    return Compiled(program, *_load(lower(program)))


def cache_folder() -> Path:
    return Path(os.environ.get("DMPY_CACHE") or user_cache_path("dmpy-core"))


@cache
def _processor() -> tuple[str, str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features().flatten()
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), features


def _load(source: str) -> tuple[int, Any]:
    with _LOCK:
        triple, cpu, features = _processor()
        target = llvm.Target.from_triple(triple).create_target_machine(cpu, features, 2, jit=True)
        # The processor is in the name, so unlike nodes can share one folder.
        identity = "\n".join([llvmlite.__version__, triple, cpu, features, source])
        path = cache_folder() / f"{hashlib.sha256(identity.encode()).hexdigest()}.o"
        code = _read_whole(path)
        if code is None:
            with compiling():
                module = llvm.parse_assembly(source)
                module.triple = triple
                module.verify()
                code = target.emit_object(module)
            _write_whole(path, code)
        loader = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target)
        loader.add_object_file(llvm.ObjectFileRef.from_data(code))
        loader.finalize_object()
        return loader.get_function_address("run"), loader


def _read_whole(path: Path) -> bytes | None:
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            return stored[32:]
    return None


def _write_whole(path: Path, code: bytes) -> None:
    # A cache that cannot be written only costs time.
    with contextlib.suppress(OSError), appearing_whole(path) as partial:
        partial.write_bytes(hashlib.sha256(code).digest() + code)


@built_once
def _tape_runner() -> tuple[Any, Any]:
    address, owner = _load(_TAPE)
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)(address), owner
