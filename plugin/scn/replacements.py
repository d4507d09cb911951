"""What to use in place of the SparseConvNet names that are not here."""

from collections.abc import Iterable

from ..utils.spelling import unknown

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
    for names, replacement in _REPLACEMENTS.items():
        if name in names.split():
            return AttributeError(f"sparselight.scn has no {name}; use {replacement} instead")
    return AttributeError(
        f"sparselight.scn has an {unknown('name', name, known)} (for SparseConvNet's other parts, "
        "use the layers of sparselight.nn instead)"
    )
