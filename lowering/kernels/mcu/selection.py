"""Picks the template for a group of layers on a Cortex-M."""

from __future__ import annotations

from dataclasses import replace

from armlet.ir.graph import Node
from armlet.ir.layers.elementwise.base import Elementwise
from armlet.ir.layers.linear.convolution import Conv2D, DepthwiseConv2D
from armlet.ir.layers.linear.matmul import FullyConnected
from armlet.ir.layers.movement.basic import Reshape
from armlet.ir.layers.recurrent.svdf import FilterRows, Remember
from armlet.ir.layers.reduce.pooling import AveragePool2D, MaxPool2D
from armlet.lowering.backend import TemplateTable
from armlet.lowering.fused_layers import Attention, MaskSpans, Normalize, Rotate
from armlet.lowering.kernels.cpu.selection import TEMPLATES, CpuBackend
from armlet.lowering.kernels.cpu.templates.convolution import ConvolutionKnobs, ConvolutionTemplate
from armlet.lowering.kernels.mcu.templates.copy import WholeCopy
from armlet.lowering.kernels.mcu.templates.elementwise import ElementwiseInPlace
from armlet.lowering.kernels.mcu.templates.linear import (
    ConvolutionLines,
    DepthwiseLines,
    LineTemplate,
)
from armlet.lowering.kernels.mcu.templates.pooling import PoolingInPlace
from armlet.lowering.kernels.mcu.templates.svdf import FilterRowsTemplate, RememberTemplate

_FOR_MANY_REGISTERS = Attention, MaskSpans, Normalize, Rotate


class _NarrowBands(ConvolutionTemplate):
    def default_knobs(self) -> ConvolutionKnobs:
        """With no cache to keep the weights in, a wider band would only take more RAM."""
        knobs = super().default_knobs()
        return replace(knobs, band=1) if self.staged else knobs


_TEMPLATES: TemplateTable = {
    **{kind: own for kind, own in TEMPLATES.items() if kind not in _FOR_MANY_REGISTERS},
    # Winograd's weights would take nearly twice the flash.
    **dict.fromkeys((Conv2D, FullyConnected), (ConvolutionLines, _NarrowBands)),
    DepthwiseConv2D: (DepthwiseLines, *TEMPLATES[DepthwiseConv2D]),
    Elementwise: (ElementwiseInPlace,),
    **dict.fromkeys((MaxPool2D, AveragePool2D), (PoolingInPlace,)),
    Reshape: (WholeCopy,),
    Remember: (RememberTemplate,),
    FilterRows: (FilterRowsTemplate,),
}


class McuBackend(CpuBackend):
    templates = _TEMPLATES
    converts_bytes = False
    saves_memory = True

    @property
    def cache_bytes(self) -> int | None:
        return None

    def overwrites_input(self, node: Node) -> bool:
        family = self.family_of(node)
        return family is not None and issubclass(
            family, LineTemplate | PoolingInPlace | ElementwiseInPlace
        )

    def repeats_channels(self, node: Node) -> bool:
        return self.family_of(node) is DepthwiseLines

    def takes_epilogue(self, head: Node, node: Node) -> bool:
        family = self.family_of(head)
        is_in_lines = family is not None and issubclass(family, LineTemplate)
        return not is_in_lines and super().takes_epilogue(head, node)
