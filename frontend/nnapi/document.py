"""An NNAPI model in memory, as any way in delivers it. `validation` judges it."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from armlet.base.tensors import Quantization, Shape, TensorType
from armlet.frontend.nnapi.operand_types import OperandType


@dataclass(frozen=True, eq=False)
class Operand:
    type: OperandType
    dims: Shape = ()
    """A 0 is an unknown size. A tensor with no dims has an unknown rank."""
    scale: float = 0.0
    zero_point: int = 0
    channel_scales: tuple[float, ...] = ()
    channel_dim: int = 0
    value: np.ndarray | None = field(default=None, repr=False)
    """A constant's values: flat, and of the type's dtype."""
    omitted: bool = False
    subgraph: int | None = None
    """An index into `Document.referenced`."""
    name: str | None = None

    @property
    def has_rank(self) -> bool:
        return bool(self.dims) or not self.type.is_tensor

    @property
    def tensor_type(self) -> TensorType:
        """With `dims` for its shape, whether or not they are known."""
        quantization = None
        if self.channel_scales:
            zeros = (0,) * len(self.channel_scales)
            quantization = Quantization(self.channel_scales, zeros, self.channel_dim)
        elif self.scale:
            quantization = Quantization((self.scale,), (self.zero_point,))
        return TensorType(self.dims, self.type.dtype, quantization)

    def admits(self, shape: Shape) -> bool:
        """Whether a shape agrees with all that is declared."""
        if not self.has_rank:
            return True
        pairs = zip(self.dims, shape, strict=False)
        return len(shape) == len(self.dims) and all(mine in (0, size) for mine, size in pairs)


@dataclass(frozen=True)
class StoredOperation:
    type: str
    """The NDK's name, without ANEURALNETWORKS_."""
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Subgraph:
    operands: tuple[Operand, ...]
    operations: tuple[StoredOperation, ...]
    """In running order."""
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Document:
    main: Subgraph
    referenced: tuple[Subgraph, ...] = ()
    relaxed: bool = False
    """Whether float32 may be computed with the range and precision of float16."""

    def subgraph(self, index: int | None) -> Subgraph:
        """None stands for the main one."""
        return self.main if index is None else self.referenced[index]
