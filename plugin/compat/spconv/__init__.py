"""A stand-in for spconv 2.3, with its names, arguments and state keys.

This package answers to both `spconv` and `spconv.pytorch`.

>>> import sparselight.compat.spconv as spconv
>>> x = spconv.SparseConvTensor.from_dense(torch.ones(1, 4, 4, 3))
>>> network = spconv.SparseSequential(spconv.SparseConv2d(3, 8, 2, stride=2), torch.nn.ReLU())
>>> network(x).dense().shape
torch.Size([1, 8, 2, 2])
"""

import importlib
import sys

from . import constants, conv, core, functional, modules, ops, pool, tables, utils
from .conv import (
    SparseConv1d,
    SparseConv2d,
    SparseConv3d,
    SparseConv4d,
    SparseConvTranspose1d,
    SparseConvTranspose2d,
    SparseConvTranspose3d,
    SparseConvTranspose4d,
    SparseInverseConv1d,
    SparseInverseConv2d,
    SparseInverseConv3d,
    SparseInverseConv4d,
    SubMConv1d,
    SubMConv2d,
    SubMConv3d,
    SubMConv4d,
)
from .core import SparseConvTensor
from .enums import ConvAlgo
from .missing import refusing_other_names
from .module_names import MODULES
from .modules import (
    Identity,
    RemoveGrid,
    SparseBatchNorm,
    SparseIdentity,
    SparseModule,
    SparseReLU,
    SparseSequential,
    ToDense,
    assign_name_for_sparse_modules,
)
from .pool import (
    SparseAvgPool1d,
    SparseAvgPool2d,
    SparseAvgPool3d,
    SparseGlobalAvgPool,
    SparseGlobalMaxPool,
    SparseMaxPool1d,
    SparseMaxPool2d,
    SparseMaxPool3d,
    SparseMaxPool4d,
)
from .tables import AddTable, ConcatTable, JoinTable

__all__ = [
    "SPCONV_VERSION_NUMBERS",
    "AddTable",
    "ConcatTable",
    "ConvAlgo",
    "Identity",
    "JoinTable",
    "RemoveGrid",
    "SparseAvgPool1d",
    "SparseAvgPool2d",
    "SparseAvgPool3d",
    "SparseBatchNorm",
    "SparseConv1d",
    "SparseConv2d",
    "SparseConv3d",
    "SparseConv4d",
    "SparseConvTensor",
    "SparseConvTranspose1d",
    "SparseConvTranspose2d",
    "SparseConvTranspose3d",
    "SparseConvTranspose4d",
    "SparseGlobalAvgPool",
    "SparseGlobalMaxPool",
    "SparseIdentity",
    "SparseInverseConv1d",
    "SparseInverseConv2d",
    "SparseInverseConv3d",
    "SparseInverseConv4d",
    "SparseMaxPool1d",
    "SparseMaxPool2d",
    "SparseMaxPool3d",
    "SparseMaxPool4d",
    "SparseModule",
    "SparseReLU",
    "SparseSequential",
    "SubMConv1d",
    "SubMConv2d",
    "SubMConv3d",
    "SubMConv4d",
    "ToDense",
    "assign_name_for_sparse_modules",
    "constants",
    "conv",
    "core",
    "functional",
    "modules",
    "ops",
    "pool",
    "tables",
    "utils",
]
__getattr__ = refusing_other_names(__name__, __all__)

# spconv's version with this interface. Models choose their code path by it.
__version__ = "2.3.8"
SPCONV_VERSION_NUMBERS = [int(number) for number in __version__.split(".")]

pytorch = sys.modules[__name__]
identity = modules

# `import sparselight.compat.spconv.pytorch.utils` finds these, as `import os.path` finds its own.
sys.modules.update(
    {
        __name__ + theirs.removeprefix("spconv"): importlib.import_module(ours, __name__)
        for theirs, ours in MODULES.items()
    }
)
