"""A CPU kernel's function, and the means to steer LLVM within it.

    with building(CpuFunction("int64")) as built:
        source, target = parameter("float32"), parameter("float32")
        with loop(0, 64, step=4) as i:
            (target + i).store((source + i).load(4) * 2)

No TVM pass rewrites the result, so what is written here is what LLVM gets.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import tvm
from tvm import tirx

from armlet.ir.bodies.statements import Variable, bind, current, emit, let
from armlet.ir.plain import pointer_variable
from armlet.lowering.groups import SCRATCH_BYTES
from armlet.lowering.kernels.common.indices import Index, index, loop
from armlet.lowering.kernels.common.memory import KernelFunction, Pointer
from armlet.lowering.kernels.common.tiling import round_up
from armlet.lowering.kernels.common.vectors import Expr, cast, dtype_of, lanes_of, view
from armlet.lowering.kernels.cpu.opaque import (
    CHOOSE_POINTER,
    CLAIM_REGISTERS,
    constant_function,
    identity_function,
    instruction_function,
)
from armlet.lowering.machine.reorder import WHOLE_LOADS
from armlet.lowering.program import ALIGNMENT


@dataclass
class CpuFunction(KernelFunction):
    """void (parameter..., scratch, int32 begin, int32 end)"""

    after_load: Callable[[Expr], Expr] = field(default=lambda value: value)
    scratch: Expr = field(default_factory=lambda: pointer_variable("scratch"))
    begin: Expr = field(default_factory=lambda: tirx.Var("begin", "int32"))
    end: Expr = field(default_factory=lambda: tirx.Var("end", "int32"))
    vector_bytes: int = 16
    scalars: Pointer | None = None
    scratch_bytes: int = 0
    scratch_buffers: list[Expr] = field(default_factory=list)
    llvm_functions: dict[str, str] = field(default_factory=dict)
    reordered: bool = False
    """Whether its assembly goes through the scheduler for in-order cores."""
    splits_loads: bool = True

    def hold(self, value: Expr) -> Expr:
        # Through a variable, which LLVM removes. TVM's own binding would make the code generator
        # substitute every chain of names back into one exponentially large expression.
        return Variable(value).current

    def trip_count(self, count: int) -> Expr:
        """Hidden from LLVM, so that it does not unroll the loop whole."""
        trips = _opaque_index(index(count))
        emit(tirx.Evaluate(tirx.call_llvm_intrin("void", "llvm.assume", trips > 0)))
        return trips

    def load(self, source: Pointer, lanes: int, dtype: np.dtype | str | None) -> Expr:
        loaded = bind(tirx.BufferLoad(source.buffer, _indices(source, lanes)))
        return cast(self.after_load(loaded), dtype or source.dtype)

    def store(self, target: Pointer, value: Expr) -> None:
        if (stored := str(target.buffer.dtype)) != target.dtype:
            value = cast(value, stored)
        emit(tirx.BufferStore(target.buffer, value, _indices(target, lanes_of(value))))

    def finish(self) -> tirx.PrimFunc:
        body = self.body()
        if self.reordered:
            # The scheduler can use only those of the caller's registers that LLVM saves.
            self.llvm_functions["armlet_claim"] = CLAIM_REGISTERS
            claim = tirx.Evaluate(tirx.call_extern("void", "armlet_claim"))
            body = tirx.SeqStmt([claim, body, claim])
        for text in self.llvm_functions.values():
            body = tirx.AttrStmt(0, "pragma_import_llvm", tvm.ir.StringImm(text), body)
        function = tirx.PrimFunc([*self.parameters, self.scratch, self.begin, self.end], body)
        function = function.with_attr(SCRATCH_BYTES, self.scratch_bytes)
        return function if self.splits_loads else function.with_attr(WHOLE_LOADS, True)


def _indices(pointer: Pointer, lanes: int) -> list[Expr]:
    return [tirx.Ramp(pointer.offset, index(1), lanes) if lanes > 1 else pointer.offset]


def _call_llvm(name: str, text: str, result: Expr, *arguments: Expr) -> Expr:
    current(CpuFunction).llvm_functions[name] = text
    emit(tirx.Bind(result, tirx.call_extern(result.ty, name, *arguments)))
    return result


def _opaque(value: Expr, result: Expr, llvm_type: str, register: str, pinned: bool) -> Expr:
    name = f"armlet_{'pinned' if pinned else 'opaque'}_{''.join(filter(str.isalnum, llvm_type))}"
    return _call_llvm(name, identity_function(name, llvm_type, register, pinned), result, value)


def _opaque_index(value: Expr, pinned: bool = False) -> Expr:
    return _opaque(value, tirx.Var("index", value.ty), f"i{value.ty.dtype.bits}", "r", pinned)


def opaque(vector: Expr, register: str, pinned: bool = False) -> Expr:
    """An integer vector that LLVM must hold as it is, in a register of that constraint letter.

    Pinned values are computed in the order in which they are written.
    """
    return _opaque(vector, tirx.Var("v", vector.ty), _llvm_type(vector), register, pinned)


def instruction(text: str, constraints: str, *operands: Expr) -> Expr:
    """Inline assembly on integers, whose result has the type of the first."""
    types = list(map(_llvm_type, operands))
    name = f"armlet_{''.join(filter(str.isalnum, text + types[0]))}"
    definition = instruction_function(name, types, constraints, text)
    return _call_llvm(name, definition, tirx.Var("v", operands[0].ty), *operands)


def reloaded(numbers: Sequence[float], row: int, lanes: int) -> Expr:
    """One of some float32 constants in every lane. LLVM must load it here, and keep no copy."""
    bits = np.array(numbers, np.float32)
    name = f"armlet_constants_{bits.tobytes().hex()}"
    text = constant_function(name, lanes, bits.view(np.int32).tolist())
    result = tirx.Var("v", f"int32x{lanes}")
    return view(_call_llvm(name, text, result, tirx.const(row, "int32")), "float32")


def _llvm_type(vector: Expr) -> str:
    element = f"i{8 * dtype_of(vector).itemsize}"
    return f"<{lanes_of(vector)} x {element}>" if lanes_of(vector) > 1 else element


def prefetch(pointer: Pointer, level: int = 1) -> None:
    """Asks for a line to be read into a cache. It need not lie in any tensor."""
    # An instruction has room for a large offset only if that is a multiple of eight bytes.
    each = max(8 // np.dtype(str(pointer.buffer.dtype)).itemsize, 1)
    address = replace(pointer, constant=pointer.constant // each * each).address()
    emit(tirx.Evaluate(tirx.call_llvm_intrin("void", "llvm.prefetch", address, 0, 4 - level, 1)))


def prefetch_lines(pointer: Pointer, count: int, level: int = 1) -> None:
    """For `count` elements, where the next call goes on from their end."""
    for start in range(0, count, ALIGNMENT // pointer.dtype.itemsize):
        prefetch(pointer + start, level)


def tiles(extent: int, size: int) -> Iterator[tuple[Index, int]]:
    """Cover `extent` with (start, size) pairs: a loop of whole tiles, then what is left."""
    whole = extent - extent % size
    if whole:
        with loop(0, whole, size) as start:
            yield start, size
    if extent > whole:
        yield whole, extent - whole


def whole_vectors(extent: int, lanes: int) -> Iterator[tuple[Index, int]]:
    """`tiles`, for work that may be done twice: the last part reaches back to a power of two."""
    for start, size in tiles(extent, lanes):
        rounded = 1 << (size - 1).bit_length()
        yield (extent - rounded, rounded) if size < lanes and rounded <= extent else (start, size)


def task_range() -> tuple[Expr, Expr]:
    """The first task that this call must do, and one past the last."""
    built = current(CpuFunction)
    return let(index(built.begin)), let(index(built.end))


def _moved(pointer: Pointer, handle: Expr) -> Pointer:
    built = current(CpuFunction)
    # TVM tells LLVM that different handles never overlap, so it would misplace the stores.
    assert not any(map(pointer.buffer.same_as, built.scratch_buffers)), "the memory is written"
    moved = Pointer.declare(handle, str(pointer.buffer.dtype), built.blocks[-1])
    return replace(moved, dtype=pointer.dtype)


def pin(pointer: Pointer) -> Pointer:
    """The same address, to memory that is only read. Loads through it stay after this point."""
    return _moved(pointer, _opaque(pointer.address(), pointer_variable("pinned"), "ptr", "r", True))


def anchor(pointer: Pointer) -> Pointer:
    """The same address, as the base that LLVM must count later offsets from."""
    if pointer.variable is None:
        return pointer
    return replace(pointer, variable=_opaque_index(pointer.offset, pinned=True), constant=0)


def scratch(dtype: np.dtype | str, count: int) -> Pointer:
    """Uninitialised memory of this thread's own. A vector load may run past its end."""
    built, dtype = current(CpuFunction), np.dtype(dtype)
    start = built.scratch_bytes
    built.scratch_bytes += round_up(count * dtype.itemsize, ALIGNMENT)
    whole = Pointer.declare(built.scratch, dtype, built.declarations)
    built.scratch_buffers.append(whole.buffer)
    return whole + start // dtype.itemsize


def choose(condition: Expr, yes: Pointer, no: Pointer) -> Pointer:
    """One of two pointers, to memory that the function only reads."""
    choices = condition, yes.address(), no.address()
    handle = _call_llvm("armlet_choose", CHOOSE_POINTER, pointer_variable("chosen"), *choices)
    return _moved(yes, handle)
