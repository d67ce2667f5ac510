"""What the passes and the pipeline may ask of a processor. They never test which one it is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from armlet.ir.graph import Node, Tensor
from armlet.lowering.groups import Group, Kernel
from armlet.lowering.kernels.common.operands import operand_kind
from armlet.lowering.kernels.common.template import Template
from armlet.lowering.panels import Panels
from armlet.lowering.targets import Target

TemplateTable = Mapping[type, tuple[type[Template[Any]], ...]]
"""For each class of layer. The first that does not decline is used."""


@dataclass(frozen=True)
class Backend(ABC):
    target: Target

    templates: ClassVar[TemplateTable]
    has_transposed_convolution: ClassVar[bool] = False
    converts_bytes: ClassVar[bool] = False
    """Whether its convolutions take an `UnsignedConv2D`."""
    saves_memory: ClassVar[bool] = False
    """Whether a smaller arena is worth a little time."""

    @property
    def cache_bytes(self) -> int | None:
        """What the tensors between neighbouring kernels should fit in, if that gains anything."""
        return None

    @property
    def channel_block(self) -> int:
        """Kernels waste no lanes on a multiple of so many channels."""
        return 8

    def takes_epilogue(self, head: Node, node: Node) -> bool:
        """Whether the kernel of the heavy layer `head` can compute the elementwise `node` too."""
        kinds = (operand_kind(x.shape, node.output.type.shape) for x in node.types.inputs)
        return self.writes_rows_apart(Group((head,))) and all(kinds)

    def has_registers_for(self, nodes: Sequence[Node]) -> bool:
        """Whether these layers still gain by sharing a kernel."""
        return True

    def overwrites_input(self, node: Node) -> bool:
        """Whether the layer's kernel can be expected to state an `Overlap`."""
        return False

    def repeats_channels(self, node: Node) -> bool:
        """Whether this depthwise layer's kernel applies the depth multiplier as it reads."""
        return False

    def can_fuse(self, group: Group) -> bool:
        """False undoes a group of several layers."""
        return True

    @abstractmethod
    def takes_halves(self, group: Group) -> bool:
        """Whether the kernel can load and store any of its float32 tensors as float16."""

    def writes_rows_apart(self, group: Group) -> bool:
        """Whether the kernel can honour a `Placement`."""
        family = self.family_of(group.head)
        return family is not None and family.takes_epilogue

    def stored_forms(self, group: Group) -> dict[Tensor, Panels]:
        """Of the kernel's constants that it stores in panels."""
        return {}

    def family_of(self, node: Node) -> type[Template[Any]] | None:
        return next((x for x in self._listed(node) if not x.declines(node, self.target)), None)

    def template_for(self, group: Group) -> Template[Any] | None:
        family = self.family_of(group.head)
        return family(group, self.target) if family else None

    def fallback_kernel(self, group: Group) -> Kernel:
        """For a group with no template. It says why the last one declined."""
        kernel, listed = self.plain_kernel(group), self._listed(group.head)
        if not listed:
            return kernel
        reason = listed[-1].declines(group.head, self.target)
        return replace(kernel, description=f"{kernel.description}, because {reason}")

    @abstractmethod
    def plain_kernel(self, group: Group) -> Kernel: ...

    def _listed(self, node: Node) -> tuple[type[Template[Any]], ...]:
        kinds = type(node.layer).__mro__
        return next((self.templates[kind] for kind in kinds if kind in self.templates), ())
