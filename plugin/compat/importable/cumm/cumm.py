"""What `import cumm` finds after `sparselight.compat.install()`, unless cumm is installed."""

import sys

from sparselight.compat.spconv import tensorview

sys.modules["cumm.tensorview"] = tensorview
