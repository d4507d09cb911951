"""What `import torch_scatter` finds after `sparselight.compat.install()`, if it is absent."""

from sparselight.compat.companions import fill

fill(__name__)
