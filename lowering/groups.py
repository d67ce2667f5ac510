"""The unit of code generation: layers that one kernel computes."""

from __future__ import annotations

import hashlib
import pickle
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
import tvm
from tvm import tirx

from armlet.base.tensors import TensorType
from armlet.ir.graph import Node, Tensor
from armlet.ir.layers.elementwise.base import Elementwise

_VECTOR_DTYPES = ("float32", "int8", "uint8", "int16", "int32")

SCRATCH_BYTES = "armlet.scratch_bytes"
"""An attribute of a CPU kernel's function: what it needs for each thread."""


def is_fusable(node: Node) -> bool:
    """Whether a layer can be one line of a vector formula."""
    types = node.types
    return (
        isinstance(node.layer, Elementwise)
        and node.layer.vectorizes(types)
        and not node.layer.reports_fault(types)
        and all(t.dtype.name in _VECTOR_DTYPES for t in (*types.inputs, *types.outputs))
    )


def fault_flag(node: Node) -> Tensor | None:
    """Where a layer that can fail says whether it did."""
    flag = Tensor(f"{node.name} fault", TensorType((), np.dtype(np.int32)))
    return flag if node.layer.reports_fault(node.types) else None


@dataclass(frozen=True)
class View:
    """Where a tensor with no bytes of its own lies."""

    owner: Tensor
    offset: int
    """In bytes."""


@dataclass(frozen=True)
class Placement:
    """A result goes straight into the channels of `whole` from `start` on."""

    whole: Tensor
    start: int


@dataclass(frozen=True)
class Overlap:
    """A kernel may write `result` over a `source` that nothing reads later."""

    source: Tensor
    result: Tensor
    lead: int | None
    """The least bytes by which the result must start earlier. With None, both start together."""


@dataclass(frozen=True)
class Group:
    """A layer, then elementwise layers. Only the last one's results reach memory."""

    nodes: tuple[Node, ...]
    placement: Placement | None = None
    leader: Group | None = field(default=None, compare=False, repr=False)
    """The largest that has the same weights, where entries share them. It decides their form."""

    @property
    def head(self) -> Node:
        return self.nodes[0]

    @property
    def epilogue(self) -> tuple[Node, ...]:
        return self.nodes[1:]

    @property
    def output(self) -> Tensor:
        return self.nodes[-1].output


@dataclass(frozen=True)
class Blueprint:
    """A function that is yet to be written: the pickle of a call that writes it."""

    call: bytes = field(repr=False)


Function: TypeAlias = tirx.PrimFunc | Blueprint


def written(function: Function) -> tirx.PrimFunc:
    return pickle.loads(function.call)() if isinstance(function, Blueprint) else function


def fingerprint(function: Function) -> bytes:
    """Two that have the same are the same. TVM's own hash is too weak to be trusted so far."""
    text = function.call if isinstance(function, Blueprint) else tvm.ir.save_json(function).encode()
    return hashlib.sha256(text).digest()


@dataclass(frozen=True)
class Kernel:
    """A function with the signature that `program.Call` states, and what to call it with."""

    function: Function
    arguments: tuple[Tensor, ...]
    """Inputs, outputs, packed constants and temporaries alike."""
    group: Group
    description: str
    tasks: int = 1
    instructions: int = 0
    """A rough count for all tasks, to judge whether threads would gain."""
    fault_flag: Tensor | None = None
    overlaps: tuple[Overlap, ...] = ()
