"""Which of our modules each of SparseConvNet's is, after `sparselight.compat.install()`."""

MODULES = {"sparseconvnet": "."}
