"""The convolutions by kind and number of axes. Each kind has spconv's order of arguments."""

from .convolution import SparseConvolution
from .core import PerAxis
from .enums import ConvAlgo
from .missing import refusing_other_names

__all__ = [
    "SparseConv1d",
    "SparseConv2d",
    "SparseConv3d",
    "SparseConv4d",
    "SparseConvTranspose1d",
    "SparseConvTranspose2d",
    "SparseConvTranspose3d",
    "SparseConvTranspose4d",
    "SparseConvolution",
    "SparseInverseConv1d",
    "SparseInverseConv2d",
    "SparseInverseConv3d",
    "SparseInverseConv4d",
    "SubMConv1d",
    "SubMConv2d",
    "SubMConv3d",
    "SubMConv4d",
]
__getattr__ = refusing_other_names(__name__, __all__)


class _Resampling(SparseConvolution):
    transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            self.ndim,
            in_channels,
            out_channels,
            kernel_size,
            stride,
            padding,
            dilation,
            groups,
            bias,
            transposed=self.transposed,
            indice_key=indice_key,
            algo=algo,
            fp32_accum=fp32_accum,
            record_voxel_count=record_voxel_count,
            name=name,
        )


class _Transposed(_Resampling):
    transposed = True


class _Submanifold(SparseConvolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            self.ndim,
            in_channels,
            out_channels,
            kernel_size,
            stride,
            padding,
            dilation,
            groups,
            bias,
            subm=True,
            indice_key=indice_key,
            algo=algo,
            fp32_accum=fp32_accum,
            name=name,
        )


class _Inverse(SparseConvolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        indice_key: str,
        bias: bool = True,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            self.ndim,
            in_channels,
            out_channels,
            kernel_size,
            bias=bias,
            inverse=True,
            indice_key=indice_key,
            algo=algo,
            fp32_accum=fp32_accum,
            name=name,
        )


class SubMConv1d(_Submanifold):
    """A convolution at the input's rows only, over one axis."""

    ndim = 1


class SubMConv2d(_Submanifold):
    """A convolution at the input's rows only, over two axes."""

    ndim = 2


class SubMConv3d(_Submanifold):
    """A convolution at the input's rows only, over three axes."""

    ndim = 3


class SubMConv4d(_Submanifold):
    """A convolution at the input's rows only, over four axes."""

    ndim = 4


class SparseConv1d(_Resampling):
    """A convolution at every window that holds a site, over one axis."""

    ndim = 1


class SparseConv2d(_Resampling):
    """A convolution at every window that holds a site, over two axes."""

    ndim = 2


class SparseConv3d(_Resampling):
    """A convolution at every window that holds a site, over three axes."""

    ndim = 3


class SparseConv4d(_Resampling):
    """A convolution at every window that holds a site, over four axes."""

    ndim = 4


class SparseConvTranspose1d(_Transposed):
    """A transposed convolution that makes new sites, over one axis."""

    ndim = 1


class SparseConvTranspose2d(_Transposed):
    """A transposed convolution that makes new sites, over two axes."""

    ndim = 2


class SparseConvTranspose3d(_Transposed):
    """A transposed convolution that makes new sites, over three axes."""

    ndim = 3


class SparseConvTranspose4d(_Transposed):
    """A transposed convolution that makes new sites, over four axes."""

    ndim = 4


class SparseInverseConv1d(_Inverse):
    """A convolution back to the input of the layer with its `indice_key`, over one axis."""

    ndim = 1


class SparseInverseConv2d(_Inverse):
    """A convolution back to the input of the layer with its `indice_key`, over two axes."""

    ndim = 2


class SparseInverseConv3d(_Inverse):
    """A convolution back to the input of the layer with its `indice_key`, over three axes."""

    ndim = 3


class SparseInverseConv4d(_Inverse):
    """A convolution back to the input of the layer with its `indice_key`, over four axes."""

    ndim = 4
