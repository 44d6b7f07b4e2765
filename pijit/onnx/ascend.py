"""What ATC, the compiler of Huawei's Graph Engine, documents of ONNX, and how it is called."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence

from pijit.onnx.tensors import Tensor

OPSETS = range(9, 19)
# The standard operators in CANN's list of supported ONNX operators.
OPERATORS = frozenset(
    """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization
    BitShift Cast Ceil Celu Clip Compress Concat Constant ConstantOfShape Conv ConvTranspose Cos
    Cosh CumSum DepthToSpace Det Div Dropout Elu Equal Erf Exp Expand EyeLike Flatten Floor Gather
    GatherElements GatherND Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool Greater GreaterOrEqual
    HardSigmoid HardSwish Hardmax Identity If InstanceNormalization LRN LSTM LeakyRelu Less
    LessOrEqual Log LogSoftmax LpNormalization LpPool MatMul Max MaxPool MaxRoiPool Mean
    MeanVarianceNormalization Min Mod Mul Neg NonMaxSuppression NonZero Not OneHot Or PRelu Pad Pow
    Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize ReverseSequence RoiAlign Round Scatter
    ScatterElements ScatterND Selu Shape Shrink Sigmoid Sign Sin Sinh Size Slice Softmax Softplus
    Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum Tanh ThresholdedRelu Tile TopK Transpose
    Unsqueeze Where Xor
    """.split()
)


def command(path: str, inputs: Sequence[Tensor], soc_version: str) -> str:
    """The command line that compiles a model without lowering its precision to float16."""
    words = ["atc", "--framework=5", f"--model={path}", f"--output={os.path.splitext(path)[0]}"]
    if any(extent.number is None for tensor in inputs for extent in tensor.shape):
        shapes = (
            f"{each.name}:{','.join(str(-1 if n.number is None else n.number) for n in each.shape)}"
            for each in inputs
        )
        words.append(f"--input_shape={';'.join(shapes)}")
    return shlex.join([*words, f"--soc_version={soc_version}", "--precision_mode_v2=origin"])
