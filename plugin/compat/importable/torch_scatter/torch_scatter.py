"""What `import torch_scatter` finds after `sparselight.compat.install()`, unless it is installed."""

from sparselight.compat.companions import fill

fill(__name__)
