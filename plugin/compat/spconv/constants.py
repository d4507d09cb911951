"""spconv's settings. Models assign some; only `SAVED_WEIGHT_LAYOUT` has an effect here."""

import os

from .missing import refusing_other_names

__all__ = [
    "ALL_WEIGHT_IS_KRSC",
    "FILTER_HWIO",
    "SAVED_WEIGHT_LAYOUT",
    "SPCONV_ALLOW_TF32",
    "SPCONV_DO_SORT",
    "SPCONV_FX_TRACE_MODE",
    "SPCONV_USE_DIRECT_TABLE",
]
__getattr__ = refusing_other_names(__name__, __all__)

# Layouts are spelt with K for the output channels, RS for the kernel and C for the input channels.
ALL_WEIGHT_IS_KRSC = True
FILTER_HWIO = False
SAVED_WEIGHT_LAYOUT = os.environ.get("SPCONV_SAVED_WEIGHT_LAYOUT", "")

SPCONV_ALLOW_TF32 = False
SPCONV_DO_SORT = True
SPCONV_FX_TRACE_MODE = False
SPCONV_USE_DIRECT_TABLE = True
