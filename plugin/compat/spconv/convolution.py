"""The layer behind all of spconv's convolutions."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from sparselight import ops

from ..checks import FailedCheck, FailedTypeCheck
from . import constants, convolving
from .core import PerAxis, SparseConvTensor, check_same_rows, layer_output, side_of
from .enums import Activation, ConvAlgo
from .indice_data import IndiceData
from .ops import get_deconv_output_size
from .shared_keys import check_inverse_key, check_submanifold_key
from .window_layer import WindowLayer

__all__ = ["SparseConvolution"]


class SparseConvolution(WindowLayer):
    """A strided, submanifold, transposed or inverse convolution.

    Its `weight` is `[out_channels, *kernel_size, in_channels]`. A call takes a `SparseConvTensor`
    and, optionally, `add_input`: a tensor on the output's indices that is added to the result.

    Args:
        in_channels, out_channels: the widths of the input and the output.
        groups: must be 1, as in spconv.
        bias: whether to add a learnt bias.
        subm: write only the input's rows. The kernel must be odd and is centred, so `stride` and
            `padding` do not apply.
        output_padding: cells added at the high end of a transposed convolution's grid.
        transposed: write every cell that the kernel reaches, on a finer grid.
        inverse: return to the input rows of the earlier layer with this `indice_key`, using its
            stride, padding and dilation.
        fp32_accum: kept for models to read. Sums are always in float32 or wider.
        act_type: an `Activation` for the result, in evaluation only. As in spconv, it is applied
            again after `add_input`.
        act_alpha, act_beta: the slope of a leaky ReLU, and a number that no activation uses.
        large_kernel_fast_algo: accepted; it only guides spconv's choice of algorithm.
        device, dtype: those of the parameters.
    """

    def __init__(
        self,
        ndim: int,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis = 3,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        subm: bool = False,
        output_padding: PerAxis = 0,
        transposed: bool = False,
        inverse: bool = False,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        act_type: Activation = Activation.None_,
        act_alpha: float = 0,
        act_beta: float = 0,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        is_counted = record_voxel_count and not (subm or inverse)
        super().__init__(
            ndim, kernel_size, stride, padding, dilation, indice_key, algo, is_counted, name
        )
        if groups != 1:
            raise FailedCheck(f"groups must be 1, as in spconv; got {groups}")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.subm, self.transposed, self.inverse = subm, transposed, inverse
        self.output_padding = list(ops.per_axis("output_padding", output_padding, ndim, least=0))
        self.fp32_accum = fp32_accum
        self.act_type, self.act_alpha, self.act_beta = act_type, act_alpha, act_beta
        self.conv1x1 = math.prod(self.kernel_size) == 1 and (subm or math.prod(self.stride) == 1)
        if self.conv1x1 and not subm and any(self.padding):
            raise FailedCheck(f"a kernel and stride of 1 need a padding of 0, got {self.padding}")

        self.weight_shape = [out_channels, *self.kernel_size, in_channels]
        self.weight = nn.Parameter(torch.empty(self.weight_shape, device=device, dtype=dtype))
        self.bias: nn.Parameter | None
        self.register_parameter("bias", None)
        if bias:
            self.bias = nn.Parameter(self.weight.new_empty(out_channels))
        if device is not None:
            self.to(device)  # for the count of voxels
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the parameters as spconv and torch do: uniformly, within `1 / sqrt(fan-in)`."""
        bound = (self.in_channels * math.prod(self.kernel_size)) ** -0.5
        nn.init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            nn.init.uniform_(self.bias, -bound, bound)

    def is_inverseable(self) -> bool:
        """Whether an inverse convolution can undo this layer."""
        return self.indice_key is not None and not self.subm

    def extra_repr(self) -> str:
        channels = f"{self.in_channels}, {self.out_channels}"
        return f"{channels}, {super().extra_repr()}, bias={self.bias is not None}"

    def forward(
        self, input: SparseConvTensor, add_input: SparseConvTensor | None = None
    ) -> SparseConvTensor:
        return self._conv_forward(
            self.training,
            input,
            self.weight,
            self.bias,
            add_input,
            act_type=self.act_type,
            act_alpha=self.act_alpha,
        )

    def _conv_forward(
        self,
        training: bool,
        input: SparseConvTensor,
        weight: Tensor,
        bias: Tensor | None,
        add_input: SparseConvTensor | None = None,
        *,
        name: str | None = None,
        sparse_unique_name: str = "",
        act_type: Activation = Activation.None_,
        act_alpha: float = 0,
        act_beta: float = 0,
    ) -> SparseConvTensor:
        """Subclasses call this, by spconv's name for it, to run with a weight of their own."""
        self._check_input(input)
        is_activated = act_type.name != "None_"
        if is_activated and training:
            raise FailedCheck(f"act_type={act_type.name} is for evaluation only, as in spconv")
        if self.conv1x1:
            if is_activated or add_input is not None:
                raise FailedCheck("spconv applies neither act_type nor add_input to a kernel of 1")
            return self._pointwise(input, weight, bias)

        output = self._convolve(input, self._with_kernel_axes(weight), bias)
        if is_activated:
            output.features = _activate(output.features, act_type, act_alpha)
        if add_input is not None:
            check_same_rows([output, add_input])
            output.features = _activate(output.features + add_input.features, act_type, act_alpha)
        return output

    def _check_input(self, x: SparseConvTensor) -> None:
        if not isinstance(x, SparseConvTensor):
            raise FailedTypeCheck(f"expected a SparseConvTensor, got {type(x).__name__}")
        if x.features.shape[1:] != (self.in_channels,):
            raise FailedCheck(
                f"expected {self.in_channels} input channels, "
                f"got features of shape {list(x.features.shape)}"
            )

    def _with_kernel_axes(self, weight: Tensor) -> Tensor:
        """A model may have reshaped the weight; spconv only relies on its first and last axes."""
        shape = (weight.shape[0], *self.kernel_size, self.in_channels)
        if weight.shape == shape:
            return weight
        if weight.shape[-1] != self.in_channels or weight.numel() != math.prod(shape):
            raise FailedCheck(
                f"expected a weight of shape {self.weight_shape}, got {list(weight.shape)}"
            )
        return weight.reshape(shape)

    def _pointwise(
        self, x: SparseConvTensor, weight: Tensor, bias: Tensor | None
    ) -> SparseConvTensor:
        """It needs no sites, and as in spconv it neither reads nor leaves a key."""
        output = x.replace_feature(convolving.pointwise(x.features, weight, bias))
        if self.transposed:
            output.spatial_shape = get_deconv_output_size(
                output.spatial_shape, *self._window(), self.output_padding
            )
        return output

    def _convolve(
        self, x: SparseConvTensor, weight: Tensor, bias: Tensor | None
    ) -> SparseConvTensor:
        if self.subm:
            return self._submanifold(x, weight, bias)
        source = side_of(x)
        if self.inverse:
            earlier = x.find_indice_pair(self.indice_key)
            data = check_inverse_key(self.indice_key, earlier, self.kernel_size, source)
            return layer_output(x, convolving.inverse(data, x.features, weight, bias), data.source)
        summed = source.sites.sum_rows(x.features)
        window = self._window()
        if self.transposed:
            result = convolving.transposed(summed, weight, bias, window, self.output_padding)
            shape = get_deconv_output_size(source.spatial_shape, *window, self.output_padding)
            result = convolving.on_grid(result, shape)
        else:
            result = convolving.strided(summed, weight, bias, window)
        return self._resampled(x, source, result, self.transposed)

    def _submanifold(
        self, x: SparseConvTensor, weight: Tensor, bias: Tensor | None
    ) -> SparseConvTensor:
        if math.prod(self.kernel_size) % 2 == 0:
            raise FailedCheck(f"a submanifold kernel must be odd, got {self.kernel_size}")
        side = side_of(x)
        data = IndiceData(side, side, self._window(), self.algo, is_subm=True)
        earlier = x.find_indice_pair(self.indice_key)
        if earlier is not None:
            check_submanifold_key(self.indice_key, earlier, data)
        features = convolving.submanifold(side.sites, x.features, weight, bias, self.dilation)
        output = layer_output(x, features, side)
        if self.indice_key is not None:
            output.indice_dict.setdefault(self.indice_key, data)
        return output

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        key = prefix + "weight"
        if constants.SAVED_WEIGHT_LAYOUT and key in state_dict:
            state_dict[key] = _from_layout(state_dict[key], constants.SAVED_WEIGHT_LAYOUT)
        super()._load_from_state_dict(state_dict, prefix, *rest)


def _activate(features: Tensor, act_type: Activation, slope: float) -> Tensor:
    # By name, so that cumm's own members are understood.
    kind = Activation[act_type.name]
    if kind is Activation.None_:
        return features
    if kind is Activation.LeakyReLU:
        return functional.leaky_relu(features, slope)
    return features.relu() if kind is Activation.ReLU else features.sigmoid()


def _from_layout(weight: Tensor, layout: str) -> Tensor:
    """Older versions of spconv saved the output channels after the kernel's axes."""
    output_axes = {"KRSC": 0, "RSKC": -2, "RSCK": -1}
    if layout not in output_axes:
        raise FailedCheck(f"SAVED_WEIGHT_LAYOUT must be KRSC, RSKC or RSCK, got {layout!r}")
    return weight.movedim(output_axes[layout], 0)
