"""Compiles kernels to object code with LLVM. Kernels that are the same are compiled once."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import tvm
import tvm_ffi
from tvm import tirx

from armlet.ir.bodies.arithmetic import PORTABLE, lanes_of
from armlet.ir.lazy_tvm import Expr
from armlet.lowering.groups import SCRATCH_BYTES, Function, fingerprint, written
from armlet.lowering.kernel_cache import cached_map
from armlet.lowering.machine.loads import SPARE_REGISTERS
from armlet.lowering.machine.reorder import WHOLE_LOADS, Routine, reorder
from armlet.lowering.shared import KernelTable
from armlet.lowering.targets import Target

_NAMELESS = "armlet_kernel".ljust(240, "_")
"""A kernel is compiled under this symbol, which leaves room to write any other over it."""

_SIZE_BYTES = 8
_DIGEST_BYTES = 32

_UNSCHEDULED_ATTRIBUTES = "+disable-latency-sched-heuristic", "-use-postra-scheduler"
_UNSCHEDULED_OPTIONS = "schedmodel", "misched-cluster", "misched-cyclicpath"
_SHORT_CODE_OPTIONS = ["-unroll-runtime:bool=false", "-unroll-threshold:uint=60"]
_NO_VECTORIZERS = ["-vectorize-loops:bool=false", "-vectorize-slp:bool=false"]
"""`_fenced_for_helium` could not reach the vectors that LLVM made itself. Those also have gathers,
and as LLVM 22 lowers one it can overwrite a loop's counter."""


@dataclass(frozen=True)
class ObjectCode:
    objects: tuple[bytes, ...]
    symbols: tuple[str, ...]
    """For each function given."""
    scratch_bytes: int
    """The most that any of the objects needs."""


def llvm_target(target: Target) -> tvm.target.Target:
    description: dict[str, object] = {
        "kind": "llvm",
        "mtriple": target.triple,
        "mcpu": target.llvm_cpu,
        "mattr": list(target.llvm_attributes),
    }
    if target.architecture == "aarch64":
        # The order that a kernel was written in needs the fewest registers. TVM cannot turn LLVM's
        # scheduler off, but it can take away every reason that it has to move an instruction.
        attributes = [*target.llvm_attributes, *_UNSCHEDULED_ATTRIBUTES]
        if target.in_order:
            attributes += [f"+reserve-x{number}" for number in SPARE_REGISTERS]
            # For an in-order core it would move them all the same, and unroll loops as well.
            description["mcpu"] = "cortex-a76" if target.half_arithmetic else "cortex-a72"
        description["mattr"] = attributes
        description["cl-opt"] = [f"-{option}:bool=false" for option in _UNSCHEDULED_OPTIONS]
    if target.architecture == "armv7":
        description["mfloat-abi"] = "soft" if target.os == "android" else "hard"
    if core := target.microcontroller:
        description["mfloat-abi"] = "hard" if core.float_abi == "hard" else "soft"
        description["vector-width"] = 128
        description["cl-opt"] = _SHORT_CODE_OPTIONS + _NO_VECTORIZERS
    return tvm.target.Target(description)


def compile_functions(
    functions: Sequence[Function],
    target: Target,
    prefix: str,
    progress: Callable[[int, int], None],
    table: KernelTable | None = None,
) -> ObjectCode:
    """With the `table` of several cores, the objects define only what was not in it before."""
    each = partial(cached_map, activity=f"generating code for {target.name}", progress=progress)
    compiled = partial(each, partial(_compile, target=target), repr(target))
    if table is None:
        table, entries = KernelTable(), compiled(functions)
        numbers = [table.number(entry, target) for entry in entries]
        new = dict(zip(numbers, entries, strict=True))
    else:
        keys, first = list(map(fingerprint, functions)), len(table)
        unseen = {
            key: function
            for key, function in zip(keys, functions, strict=True)
            if table.find(table.identities.get(key, b""), target) is None
        }
        identify = partial(_identify, target=target, table=table)
        made = dict(zip(unseen, each(identify, f"TIR {target!r}", [*unseen.values()]), strict=True))
        table.identities |= {key: entry[:_DIGEST_BYTES] for key, entry in made.items()}
        numbers = [table.number(table.identities[key], target) for key in keys]
        # The cache may have an entry with no code, from a library in which it was shared.
        new = {
            number: made[key][_DIGEST_BYTES:] or compiled([unseen[key]])[0]
            for number, key in dict(zip(numbers, keys, strict=True)).items()
            if number >= first
        }
    symbol = f"{prefix}_kernel_{{}}".format
    return ObjectCode(
        tuple(_named(entry[_SIZE_BYTES:], symbol(number)) for number, entry in new.items()),
        tuple(map(symbol, numbers)),
        max((int.from_bytes(entry[:_SIZE_BYTES]) for entry in new.values()), default=0),
    )


def _identify(function: Function, target: Target, table: KernelTable) -> bytes:
    """The fingerprint of its TIR, and then what `_compile` gives, unless the table has that."""
    identity = fingerprint(function := written(function))
    return identity + (_compile(function, target) if table.find(identity, target) is None else b"")


def _compile(function: Function, target: Target) -> bytes:
    """The size of its scratch, and then its object file."""
    functions = {_NAMELESS: (function := written(function))}
    if target.in_order:
        module = _assembled(assembly(functions, target), target)
    else:
        module = build_module(functions, target)
    return int(function.attrs.get(SCRATCH_BYTES, 0)).to_bytes(_SIZE_BYTES) + _object_file(module)


def _named(code: bytes, symbol: str) -> bytes:
    """In ELF a name ends at its first zero."""
    assert len(symbol) <= len(_NAMELESS)
    return code.replace(_NAMELESS.encode(), symbol.encode().ljust(len(_NAMELESS), b"\0"))


def build_module(functions: Mapping[str, Function], target: Target) -> tvm.runtime.Module:
    """Plain C functions under the given symbols, with none of TVM's calling convention."""
    llvm = llvm_target(target)
    if "mve" in target.features:
        functions = {symbol: _fenced_for_helium(written(x)) for symbol, x in functions.items()}
    module = tvm.IRModule(
        {
            symbol: written(function).with_attr(
                {"global_symbol": symbol, "target": llvm, "tirx.noalias": True}
            )
            for symbol, function in functions.items()
        }
    )
    return tvm.get_global_func("target.build.llvm")(tirx.transform.LowerIntrin()(module), llvm)


def _fenced_for_helium(function: tirx.PrimFunc) -> tirx.PrimFunc:
    """Hides from LLVM 22 what it would merge wrongly.

    It merges a conversion with a multiplication by a power of two. If the code has another use for
    that exponent, the instruction gets a register's number in its place. And to compare with a
    scalar it turns `a > b` into `b < a`, which in Helium is true where either is NaN.
    """

    def conversion(cast: tirx.Cast) -> Expr:
        before, after = ("float" in str(x.ty.dtype) for x in (cast.value, cast))
        if before and not after:
            return tirx.Cast(cast.ty, PORTABLE.fence(cast.value))
        return PORTABLE.fence(cast) if after and not before else cast

    def comparison(node: Expr) -> Expr:
        if "float" not in str(node.a.ty.dtype) or lanes_of(node.a) == 1:
            return node
        return type(node)(PORTABLE.fence(node.a), PORTABLE.fence(node.b))

    ordered = tirx.LT, tirx.LE, tirx.GT, tirx.GE, tirx.Min, tirx.Max
    rules = [(tirx.Cast, conversion), *((kind, comparison) for kind in ordered)]
    return function.with_body(tvm_ffi.structural_map(function.body, rules))


def assembly(given: Mapping[str, Function], target: Target) -> str:
    """The text of what `compile_functions` gives."""
    functions = {name: written(function) for name, function in given.items()}
    text = str(build_module(functions, target).inspect_source("asm"))
    if target.pipeline is None or not target.in_order:
        return text
    # All parameters are pointers but the range of tasks.
    routines = {
        name: Routine(len(x.params) - 2, WHOLE_LOADS not in (x.attrs or {}))
        for name, x in functions.items()
    }
    return reorder(text, routines, target.pipeline)


def _assembled(text: str, target: Target) -> tvm.runtime.Module:
    quoted = f".cpu {target.llvm_cpu}\n{text}".replace('"', "\\22").replace("\n", "\\0A")
    with tempfile.TemporaryDirectory(prefix="armlet-") as folder:
        path = Path(folder, "kernels.ll")
        path.write_text(f'target triple = "{target.triple}"\nmodule asm "{quoted}"\n')
        return tvm.runtime.load_module(str(path))


def _object_file(module: tvm.runtime.Module) -> bytes:
    with tempfile.TemporaryDirectory(prefix="armlet-") as folder:
        path = Path(folder, "kernels.o")
        module.write_to_file(str(path), "o")
        return path.read_bytes()
