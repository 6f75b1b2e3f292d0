"""Compiles programs for this processor, and runs them."""

import contextlib
import ctypes
import hashlib
import os
import re
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache, wraps
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numpy as np
from platformdirs import user_cache_path

from dmpy_core.engine.array_code import symbol_of
from dmpy_core.engine.codegen.builder import SCIPY_PREFIX
from dmpy_core.engine.codegen.vector_math import WIDTH
from dmpy_core.engine.lowering import lower
from dmpy_core.engine.program import ENTRY, Blocks, Program, aligned, pad, point_leaves, row_size
from dmpy_core.errors import ConfigError
from dmpy_core.graph.array_operations import decoded
from dmpy_core.graph.derivatives import gradient
from dmpy_core.graph.nodes import Node
from dmpy_core.support.progress import compiling
from dmpy_core.support.writing import appearing_whole

_LOCK = threading.RLock()


def built_once[**P, R](build: Callable[P, R]) -> Callable[P, R]:
    """Caches a function that compiles programs; threads that want the same one wait for it."""
    cached: Any = lru_cache(maxsize=128)(build)

    @wraps(build)
    def locked(*args: P.args, **options: P.kwargs) -> R:
        with _LOCK:
            return cached(*args, **options)

    return locked


@dataclass(frozen=True)
class Compiled:
    """A program's entry point. `owner` keeps the code alive."""

    program: Program
    address: int
    owner: Any

    def check(self, blocks: Blocks | None) -> None:
        """Raise `TypeError` unless these are trials as the program reads them."""
        width = row_size(self.program.columns, self.program.flags)
        if width != (0 if blocks is None else blocks.values.shape[1]):
            raise TypeError(f"The program reads trials of {width} columns, and these are others.")
        if blocks is not None and blocks.together % self.program.together:
            raise TypeError("The program takes neighbouring lanes to be of one subject.")

    def __call__(self, inputs: np.ndarray, blocks: Blocks | None = None) -> np.ndarray:
        """The outputs for inputs (rows, lanes). Per trial, they are undefined past a lane's end."""
        program, padded = self.program, np.ascontiguousarray(pad(inputs), dtype=float)
        self.check(blocks)
        shape = (program.inputs, padded.shape[-1] if blocks is None else blocks.lanes)
        if padded.shape != shape:
            raise TypeError(f"The program takes inputs of shape {shape}, not {inputs.shape}.")
        table = np.zeros((1, 1 + WIDTH), np.int64) if blocks is None else blocks.table
        room = int(table[:, 1:].max())
        trials = [room] if program.is_per_trial else []
        if program.adds_blocks:
            # A trial's rows lie together, since each block comes back to them all.
            outputs = aligned((room, len(program.outputs), WIDTH), 0).swapaxes(0, 1)
        else:
            outputs = aligned((len(program.outputs), *trials, shape[1]))
        addresses = (array.ctypes.data for array in (padded, outputs, table))
        ENTRY(self.address)(*addresses, shape[1], room)
        return outputs[..., : inputs.shape[1]]


def compile_program(program: Program) -> Compiled:
    """Machine code for this processor, from the cache if it is there."""
    # A vector that begins in an array's last row may reach past its end.
    tables = [each for each in program.nodes if each.op == "numbers"]
    constants = {}
    for each in tables:
        with np.errstate(over="ignore"):
            values = np.append(decoded(each.key), np.zeros(WIDTH)).astype(program.precision.dtype)
        constants[symbol_of(each, program.precision)] = values
    address, owner = load_code(lower(program, "+avx512f" in _processor()[2]), constants)
    return Compiled(program, address, (owner, constants))


def check_engine(engine: str) -> None:
    """The argument `engine` of `fit` and `evaluate` takes three names for the one engine."""
    if engine not in ("auto", "kernel", "scan"):
        raise ConfigError(f"engine is {engine!r}. Leave it out: there is only one.")


@built_once
def with_gradient(value: Node, size: int) -> Compiled:
    """A program from `size` inputs to a graph of their `point_leaves`, then its gradient."""
    return compile_program(Program(size, [value, *gradient(value, point_leaves(size))]))


def cache_folder() -> Path:
    """Where machine code is kept: `DMPY_CACHE`, or else the user's cache folder."""
    return Path(os.environ.get("DMPY_CACHE") or user_cache_path("dmpy-core"))


@cache
def _processor() -> tuple[str, str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features().flatten()
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), features


def load_code(source: str, constants: Mapping[str, np.ndarray] | None = None) -> tuple[int, Any]:
    """The address of an LLVM module's function `run`, and an object that keeps it alive."""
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
                # Variables go into registers. No other pass runs, since none would gain its time.
                passes = llvm.create_new_module_pass_manager()
                passes.add_sroa_pass()
                options = llvm.create_pipeline_tuning_options()
                passes.run(module, llvm.create_pass_builder(target, options))
                code = target.emit_object(module)
            _write_whole(path, code)
        for name in re.findall(rf"declare double @{SCIPY_PREFIX}(\w+)", source):
            llvm.add_symbol(SCIPY_PREFIX + name, _address_in_scipy(name))
        for name, array in (constants or {}).items():
            llvm.add_symbol(name, array.ctypes.data)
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


def _address_in_scipy(name: str) -> int:
    """Of a special function for one real number, from SciPy's interface for Cython."""
    from scipy.special import cython_special

    signature = b"double (double, int __pyx_skip_dispatch)"
    # A function that takes several types is listed once for each, under a prefix.
    (capsule,) = (
        capsule
        for listed, capsule in cython_special.__pyx_capi__.items()
        if re.fullmatch(rf"(__pyx_fuse_\d)?{name}", listed) and signature.decode() in repr(capsule)
    )
    kinds = ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
    return ctypes.PYFUNCTYPE(*kinds)(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, signature)
