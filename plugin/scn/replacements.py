"""What to use in place of the SparseConvNet names that are not here."""

from collections.abc import Iterable

from ..utils.missing_names import missing_name

_REPLACEMENTS = {
    "Metadata": "InputLayer or InputBatch",
    "Sparsify SparsifyFCS": "sparselight.nn.Prune",
    "FullConvolutionalNetIntegratedLinear": "FullyConvolutionalNet and a linear layer",
    "DeepCNet": "the config network=deepcnet",
    "SparseDenseNet": "the config network=densenet",
    "DenseNetBlock": "sparselight.nn.DenseNetBlock",
    "AffineReluTrivialConvolution": "sparselight.nn.AffineReLULinear",
    "BatchNormalizationInTensor": "sparselight.nn.BatchNormInTensor",
    "MeanOnlyBNLeakyReLU": "BatchNormLeakyReLU",
    "SparseGroupNorm": "sparselight.nn.GroupNorm",
    "RandomizedStrideConvolution": "Convolution",
    "RandomizedStrideMaxPooling": "MaxPooling",
    "PermutohedralSubmanifoldConvolution permutohedral_basis": "SubmanifoldConvolution",
    "ShapeContext MultiscaleShapeContext": "SubmanifoldConvolution",
    "spectral_norm": "torch.nn.utils.parametrizations.spectral_norm",
    "checkpoint101": "CheckpointedSequential",
    "voxelize_pointcloud": "sparselight.voxelize",
    "threadDatasetIterator": "torch.utils.data.DataLoader",
}


def missing(name: str, known: Iterable[str]) -> AttributeError:
    return missing_name("sparselight.scn", "SparseConvNet", name, known, _REPLACEMENTS)
