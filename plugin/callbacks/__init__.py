"""Lightning callbacks. They work with any LightningModule and Trainer."""

from .confusion import Confusion
from .guard import NonFiniteError, NonFiniteGuard
from .inspection import Inspection
from .noise import NoiseSampling
from .samples import SamplePictures
from .sanitation import Sanitation
from .scan_views import ScanViews
from .value_plots import ValuePlots

__all__ = [
    "Confusion",
    "Inspection",
    "NoiseSampling",
    "NonFiniteError",
    "NonFiniteGuard",
    "SamplePictures",
    "Sanitation",
    "ScanViews",
    "ValuePlots",
]
