"""`import sparselight.scn as scn` stands in for `import sparseconvnet as scn`.

These layers keep SparseConvNet's names, conventions and state dictionaries.

Attributes:
    forward_pass_multiplyAdd_count: the multiply-adds that the convolutions and `NetworkInNetwork`
        have done. It only grows: set it to 0 before the pass that you want to measure.
    forward_pass_hidden_states: the number of output values of the same layers, counted likewise.
"""

from . import SCN
from .builders import FullyConvolutionalNet, SparseResNet, SparseVggNet, UNet
from .checkpoints import checkpoint_restore, checkpoint_save, is_power2
from .collating import (
    InputLayerInput,
    batch_location_tensors,
    pad_with_batch_idx,
    prepare_BLInput,
    toLongTensor,
)
from .combining import (
    add_feature_planes,
    append_tensors,
    compare_sparse,
    concatenate_feature_planes,
)
from .containers import (
    AddTable,
    CAddTable,
    CheckpointedSequential,
    ConcatTable,
    JoinTable,
    Sequential,
)
from .inputs import (
    BLInputLayer,
    BLOutputLayer,
    DenseToSparse,
    InputBatch,
    InputLayer,
    OutputLayer,
    SparseToDense,
)
from .pointwise import (
    ELU,
    SELU,
    AddCoords,
    BatchNormalization,
    BatchNormELU,
    BatchNormLeakyReLU,
    BatchNormReLU,
    BatchwiseDropout,
    Dropout,
    Identity,
    LeakyReLU,
    NetworkInNetwork,
    ReLU,
    Sigmoid,
    Tanh,
)
from .replacements import missing as _missing
from .spatial import (
    AveragePooling,
    Convolution,
    Deconvolution,
    FullConvolution,
    MaxPooling,
    SubmanifoldConvolution,
    TransposeConvolution,
    UnPooling,
    ValidConvolution,
)
from .tensor import SparseConvNetTensor
from .training import ClassificationTrainValidate

__all__ = [
    "ELU",
    "SCN",
    "SELU",
    "AddCoords",
    "AddTable",
    "AveragePooling",
    "BLInputLayer",
    "BLOutputLayer",
    "BatchNormELU",
    "BatchNormLeakyReLU",
    "BatchNormReLU",
    "BatchNormalization",
    "BatchwiseDropout",
    "CAddTable",
    "CheckpointedSequential",
    "ClassificationTrainValidate",
    "ConcatTable",
    "Convolution",
    "Deconvolution",
    "DenseToSparse",
    "Dropout",
    "FullConvolution",
    "FullyConvolutionalNet",
    "Identity",
    "InputBatch",
    "InputLayer",
    "InputLayerInput",
    "JoinTable",
    "LeakyReLU",
    "MaxPooling",
    "NetworkInNetwork",
    "OutputLayer",
    "ReLU",
    "Sequential",
    "Sigmoid",
    "SparseConvNetTensor",
    "SparseResNet",
    "SparseToDense",
    "SparseVggNet",
    "SubmanifoldConvolution",
    "Tanh",
    "TransposeConvolution",
    "UNet",
    "UnPooling",
    "ValidConvolution",
    "add_feature_planes",
    "append_tensors",
    "batch_location_tensors",
    "checkpoint_restore",
    "checkpoint_save",
    "compare_sparse",
    "concatenate_feature_planes",
    "forward_pass_hidden_states",
    "forward_pass_multiplyAdd_count",
    "is_power2",
    "pad_with_batch_idx",
    "prepare_BLInput",
    "toLongTensor",
]

forward_pass_multiplyAdd_count = 0
forward_pass_hidden_states = 0


def __getattr__(name: str) -> object:
    raise _missing(name, __all__)
