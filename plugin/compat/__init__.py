"""Run models that were written for spconv, MinkowskiEngine or SparseConvNet; see docs/migrating.md.

Importing this shadows nothing. `install` does, and `python -m sparselight.compat SCRIPT` calls it.
"""

from .importing import install

__all__ = ["install"]
