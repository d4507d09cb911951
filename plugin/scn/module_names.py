"""Which of our modules each of SparseConvNet's is, after `sparselight.compat.install()`."""

# Our files divide the names differently, so each of these is the package, which has them all.
_IN_THE_PACKAGE = (
    "activations",
    "averagePooling",
    "batchNormalization",
    "classificationTrainValidate",
    "convolution",
    "deconvolution",
    "denseToSparse",
    "dropout",
    "fullConvolution",
    "identity",
    "inputBatch",
    "ioLayers",
    "maxPooling",
    "networkArchitectures",
    "networkInNetwork",
    "sequential",
    "sparseConvNetTensor",
    "sparseToDense",
    "submanifoldConvolution",
    "tables",
    "unPooling",
    "utils",
)

MODULES = {
    "sparseconvnet": ".",
    "sparseconvnet.SCN": ".SCN",
    **{f"sparseconvnet.{name}": "." for name in _IN_THE_PACKAGE},
}
