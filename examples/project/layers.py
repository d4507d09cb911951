"""Imported for every run of this project, so its layers can be named in YAML."""

import sparselight as sl


@sl.register_layer("separable_conv")
def separable_conv(in_channels: int, out_channels: int, *, dim: int) -> sl.nn.Sequential:
    return sl.nn.Sequential(
        sl.nn.DepthwiseConv(in_channels, dim=dim), sl.nn.Linear(in_channels, out_channels)
    )
