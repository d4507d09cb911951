"""MinkowskiEngine's enumerations, with its members and their numbers."""

from enum import Enum, IntEnum


class RegionType(IntEnum):
    """A kernel's shape: a box, or only the lines through its centre. `CUSTOM` is refused."""

    HYPER_CUBE = 0
    HYPER_CROSS = 1
    CUSTOM = 2


class SparseTensorQuantizationMode(Enum):
    """How the features of points on one site are merged. `RANDOM_SUBSAMPLE` keeps the first."""

    RANDOM_SUBSAMPLE = 0
    UNWEIGHTED_AVERAGE = 1
    UNWEIGHTED_SUM = 2
    NO_QUANTIZATION = 3
    MAX_POOL = 4
    SPLAT_LINEAR_INTERPOLATION = 5


class SparseTensorOperationMode(Enum):
    """Whether a new tensor gets a coordinate manager of its own, or the global one."""

    SEPARATE_COORDINATE_MANAGER = 0
    SHARE_COORDINATE_MANAGER = 1


class PoolingMode(IntEnum):
    """What a pool computes. The last word of a global mode names a method, and changes nothing."""

    LOCAL_SUM_POOLING = 0
    LOCAL_AVG_POOLING = 1
    LOCAL_MAX_POOLING = 2
    GLOBAL_SUM_POOLING_DEFAULT = 3
    GLOBAL_AVG_POOLING_DEFAULT = 4
    GLOBAL_MAX_POOLING_DEFAULT = 5
    GLOBAL_SUM_POOLING_KERNEL = 6
    GLOBAL_AVG_POOLING_KERNEL = 7
    GLOBAL_MAX_POOLING_KERNEL = 8
    GLOBAL_SUM_POOLING_PYTORCH_INDEX = 9
    GLOBAL_AVG_POOLING_PYTORCH_INDEX = 10
    GLOBAL_MAX_POOLING_PYTORCH_INDEX = 11


class MinkowskiAlgorithm(IntEnum):
    """A trade of MinkowskiEngine's memory for speed. It changes no result, and nothing here."""

    DEFAULT = 0
    MEMORY_EFFICIENT = 1
    SPEED_OPTIMIZED = 2


class ConvolutionMode(IntEnum):
    """A choice among MinkowskiEngine's CUDA kernels. It changes no result, and nothing here."""

    DEFAULT = 0
    DIRECT_GEMM = 1
    COPY_GEMM = 2


class CoordinateMapType(IntEnum):
    """Where MinkowskiEngine keeps coordinates. Here they stay on the device that they came on."""

    CPU = 0
    CUDA = 1


class GPUMemoryAllocatorType(IntEnum):
    """Who allocates MinkowskiEngine's GPU memory. Here torch always does."""

    PYTORCH = 0
    CUDA = 1
