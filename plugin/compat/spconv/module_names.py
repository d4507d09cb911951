"""Which of our modules answers to each of spconv's. Parents come before their children."""

__all__ = ["MODULES"]

MODULES = {
    "spconv": ".",
    "spconv.constants": ".constants",
    "spconv.core": ".core",
    "spconv.utils": ".utils",
    "spconv.pytorch": ".",
    "spconv.pytorch.constants": ".constants",
    "spconv.pytorch.conv": ".conv",
    "spconv.pytorch.core": ".core",
    "spconv.pytorch.functional": ".functional",
    "spconv.pytorch.identity": ".modules",
    "spconv.pytorch.modules": ".modules",
    "spconv.pytorch.ops": ".ops",
    "spconv.pytorch.pool": ".pool",
    "spconv.pytorch.tables": ".tables",
    "spconv.pytorch.utils": ".utils",
}
