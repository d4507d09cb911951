"""What `import pointrope` finds after `sparselight.compat.install()`, if it is absent."""

from sparselight.compat.companions import fill

fill(__name__)
