"""Picks the template for a group of layers. The plain body is what remains."""

from __future__ import annotations

from collections.abc import Sequence

from armlet.ir.graph import Node, Tensor
from armlet.ir.layers.elementwise.base import Elementwise
from armlet.ir.layers.linear.base import Linear
from armlet.ir.layers.linear.convolution import Conv2D, DepthwiseConv2D
from armlet.ir.layers.linear.dynamic_range import QuantizeRows
from armlet.ir.layers.linear.matmul import BatchMatMul, FullyConnected
from armlet.ir.layers.movement.basic import Concatenate, Pad, Reshape, Slice, Transpose
from armlet.ir.layers.movement.gather import Gather, GatherNd, GatherWindows
from armlet.ir.layers.movement.resize import ResizeBilinear, ResizeNearest
from armlet.ir.layers.reduce.pooling import AveragePool2D, MaxPool2D
from armlet.ir.layers.reduce.reduction import ArgExtreme, Mean, QuantizedSum, Reduce
from armlet.ir.layers.reduce.softmax import Softmax
from armlet.lowering.backend import Backend, TemplateTable
from armlet.lowering.fused_layers import (
    Attention,
    CompressedMatMul,
    GatherPanels,
    MaskSpans,
    Normalize,
    Rotate,
)
from armlet.lowering.groups import Group, Kernel
from armlet.lowering.kernels.common.weights import fit_halves
from armlet.lowering.kernels.cpu.isa import INSTRUCTION_SETS
from armlet.lowering.kernels.cpu.plain import plain_kernel
from armlet.lowering.kernels.cpu.templates.attention import AttentionTemplate
from armlet.lowering.kernels.cpu.templates.attention_step import (
    AttentionStepTemplate,
    MaskSpansTemplate,
)
from armlet.lowering.kernels.cpu.templates.batch_matmul import BatchMatMulTemplate
from armlet.lowering.kernels.cpu.templates.convolution import ConvolutionTemplate
from armlet.lowering.kernels.cpu.templates.copy import CopyTemplate
from armlet.lowering.kernels.cpu.templates.depthwise import DepthwiseTemplate
from armlet.lowering.kernels.cpu.templates.elementwise import ElementwiseTemplate
from armlet.lowering.kernels.cpu.templates.gather import GatherTemplate, PanelGatherTemplate
from armlet.lowering.kernels.cpu.templates.large_depthwise import LargeDepthwiseTemplate
from armlet.lowering.kernels.cpu.templates.normalization import NormalizeTemplate
from armlet.lowering.kernels.cpu.templates.panels import PanelTemplate
from armlet.lowering.kernels.cpu.templates.pooling import PoolingTemplate
from armlet.lowering.kernels.cpu.templates.quantize_rows import QuantizeRowsTemplate
from armlet.lowering.kernels.cpu.templates.reduction import (
    ArgExtremeTemplate,
    MeanTemplate,
    ReduceTemplate,
)
from armlet.lowering.kernels.cpu.templates.resize import ResizeTemplate
from armlet.lowering.kernels.cpu.templates.rotation import RotateTemplate
from armlet.lowering.kernels.cpu.templates.softmax import SoftmaxTemplate
from armlet.lowering.kernels.cpu.templates.winograd import WinogradTemplate
from armlet.lowering.layers import ByteTable, Insert
from armlet.lowering.panels import Panels

_GATHERS = Gather, GatherNd, GatherWindows
"""Their data may be a constant, which is never halved."""

TEMPLATES: TemplateTable = {
    Conv2D: (WinogradTemplate, ConvolutionTemplate),
    FullyConnected: (PanelTemplate, ConvolutionTemplate),
    CompressedMatMul: (PanelTemplate,),
    DepthwiseConv2D: (DepthwiseTemplate, LargeDepthwiseTemplate),
    BatchMatMul: (BatchMatMulTemplate,),
    **dict.fromkeys((MaxPool2D, AveragePool2D), (PoolingTemplate,)),
    **dict.fromkeys((Mean, QuantizedSum), (MeanTemplate,)),
    Reduce: (ReduceTemplate,),
    ArgExtreme: (ArgExtremeTemplate,),
    Softmax: (SoftmaxTemplate,),
    **dict.fromkeys((ResizeBilinear, ResizeNearest), (ResizeTemplate,)),
    **dict.fromkeys((Transpose, Slice, Pad, Insert), (CopyTemplate,)),
    **dict.fromkeys(_GATHERS, (GatherTemplate,)),
    GatherPanels: (PanelGatherTemplate,),
    Attention: (AttentionTemplate, AttentionStepTemplate),
    MaskSpans: (MaskSpansTemplate,),
    Normalize: (NormalizeTemplate,),
    Rotate: (RotateTemplate,),
    QuantizeRows: (QuantizeRowsTemplate,),
    Elementwise: (ElementwiseTemplate,),
}


class CpuBackend(Backend):
    templates = TEMPLATES
    converts_bytes = True

    @property
    def cache_bytes(self) -> int | None:
        return self.target.l2_bytes

    @property
    def channel_block(self) -> int:
        return max(super().channel_block, INSTRUCTION_SETS[self.target.instructions].lanes)

    def has_registers_for(self, nodes: Sequence[Node]) -> bool:
        """A table fills 16. Beside a tile or another table it is reloaded, which only a big core
        can hide, and only for a few."""
        pipeline = self.target.pipeline
        hungry = sum(isinstance(node.layer, ByteTable | Linear) for node in nodes)
        return pipeline is None or hungry <= (1 if pipeline.in_order else 3)

    def takes_halves(self, group: Group) -> bool:
        head = group.head
        if isinstance(head.layer, Reshape | Concatenate):
            return True
        if self.family_of(head) is None or isinstance(head.layer, _GATHERS):
            return False
        return not isinstance(head.layer, Linear) or fit_halves(head)

    def stored_forms(self, group: Group) -> dict[Tensor, Panels]:
        if self.family_of(group.head) is not PanelTemplate:
            return {}
        forms = PanelTemplate(group, self.target).stored_forms()
        return dict(zip(group.head.inputs[1:], forms, strict=False))

    def plain_kernel(self, group: Group) -> Kernel:
        return plain_kernel(group)
