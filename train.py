"""`python train.py OVERRIDES` is `sparselight train OVERRIDES`."""

import sys

from sparselight.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
