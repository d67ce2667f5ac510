"""Arm NN's names for its layers, by their numbers in a file."""

_NAMES = """
Activation Addition BatchToSpaceNd BatchNormalization Constant Convolution2d DepthwiseConvolution2d
FullyConnected Input Multiplication Output Permute Pooling2d Reshape Softmax SpaceToBatchNd Division
Minimum Equal Maximum Normalization Pad Rsqrt Floor Greater ResizeBilinear Subtraction StridedSlice
Gather Mean Merger L2Normalization Splitter DetectionPostProcess Lstm QuantizedLstm Quantize
Dequantize Merge Switch Concat SpaceToDepth Prelu TransposeConvolution2d Resize Stack Abs ArgMinMax
Slice DepthToSpace InstanceNormalization LogSoftmax Comparison StandIn ElementwiseUnary Transpose
QLstm Fill Rank LogicalBinary Reduce Cast Shape UnidirectionalSequenceLstm ChannelShuffle
Convolution3d Pooling3d GatherNd BatchMatMul ElementwiseBinary ReverseV2 Tile
"""

NAMES = dict(enumerate(_NAMES.split(), start=1))
