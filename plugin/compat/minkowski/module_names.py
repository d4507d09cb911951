"""Which of our modules each of MinkowskiEngine's is, after `sparselight.compat.install()`."""

# The package itself has every class, so it serves for the files that define them.
_FILES = {
    "MinkowskiBroadcast": ".",
    "MinkowskiChannelwiseConvolution": ".",
    "MinkowskiCommon": ".",
    "MinkowskiConvolution": ".",
    "MinkowskiCoordinateManager": ".",
    "MinkowskiFunctional": ".MinkowskiFunctional",
    "MinkowskiInterpolation": ".",
    "MinkowskiKernelGenerator": ".",
    "MinkowskiNetwork": ".",
    "MinkowskiNonlinearity": ".",
    "MinkowskiNormalization": ".",
    "MinkowskiOps": ".MinkowskiOps",
    "MinkowskiPooling": ".",
    "MinkowskiPruning": ".",
    "MinkowskiSparseTensor": ".",
    "MinkowskiTensor": ".",
    "MinkowskiTensorField": ".",
    "MinkowskiUnion": ".",
}
_IN_FOLDERS = (
    "modules",
    "modules.resnet_block",
    "modules.senet_block",
    "utils",
    "utils.collation",
    "utils.init",
    "utils.quantization",
)

MODULES = {
    "MinkowskiEngine": ".",
    **{f"MinkowskiEngine.{name}": ours for name, ours in _FILES.items()},
    **{f"MinkowskiEngine.{name}": f".{name}" for name in _IN_FOLDERS},
    # MinkowskiEngine puts its own folder on the path, so programs import its files bare too.
    **_FILES,
    "MinkowskiEngineBackend": ".options",
    "MinkowskiEngineBackend._C": ".",
}
