"""How a process that was started after `sparselight.compat.install()` finds the stand-in."""

from sparselight.compat.importing import take_over

take_over("scn")
