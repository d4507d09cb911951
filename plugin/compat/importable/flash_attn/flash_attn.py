"""What `import flash_attn` finds after `sparselight.compat.install()`, unless it is installed."""

from sparselight.compat.companions import fill

fill(__name__)
