"""What to use in place of the SparseConvNet names that are not here."""

from collections.abc import Iterable

from ..utils.missing_names import missing_name

_REPLACEMENTS = {
    "ClassificationTrainValidate": "`sparselight train`, or sparselight.tasks.Classification",
    "checkpoint_save checkpoint_restore is_power2": "torch.save and torch.load",
    "BLInputLayer BLOutputLayer": "InputLayer and OutputLayer, with a sample column",
    "InputLayerInput Metadata": "InputLayer or InputBatch",
    "Sparsify SparsifyFCS": "sparselight.nn.Prune",
    "TransposeConvolution": "FullConvolution",
    "DeepCNet": "the config network=deepcnet",
    "SparseDenseNet": "the config network=densenet",
    "DenseNetBlock": "sparselight.nn.DenseNetBlock",
    "AffineReluTrivialConvolution": "sparselight.nn.AffineReLULinear",
    "BatchNormalizationInTensor": "sparselight.nn.BatchNormInTensor",
    "BatchNormELU": "BatchNormalization followed by ELU",
    "MeanOnlyBNLeakyReLU": "BatchNormLeakyReLU",
    "SparseGroupNorm": "sparselight.nn.GroupNorm",
    "RandomizedStrideConvolution": "Convolution",
    "RandomizedStrideMaxPooling": "MaxPooling",
    "PermutohedralSubmanifoldConvolution ShapeContext": "SubmanifoldConvolution",
    "add_feature_planes": "AddTable",
    "concatenate_feature_planes": "JoinTable",
    "toLongTensor": "torch.tensor",
}


def missing(name: str, known: Iterable[str]) -> AttributeError:
    return missing_name("sparselight.scn", "SparseConvNet", name, known, _REPLACEMENTS)
