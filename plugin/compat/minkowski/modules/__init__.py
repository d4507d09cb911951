"""The blocks that MinkowskiEngine's ResNets and U-Nets are made of."""

from . import resnet_block, senet_block

__all__ = ["resnet_block", "senet_block"]
