"""The names by which configs and model files know the parts of the data pipeline."""

from collections.abc import Callable

from sparselight.utils.registry import F, Registry

KINDS = Registry("kind of data", "sparselight.data")
ENCODERS = Registry("encoder", "sparselight.encoders")
TRANSFORMS = Registry("transform", "sparselight.transforms")


def register_data(name: str) -> Callable[[F], F]:
    """Name a subclass of `DataKind`, so that a model trained on it can read more data alike.

    The model file records the constructor's own arguments, which must be plain values and be kept
    as attributes of the same names.

    Args:
        name: what model files, and `data=` of `evaluate` and `predict`, call it.
    """

    def register(kind: F) -> F:
        KINDS.register(name)(kind)
        setattr(kind, "kind_name", name)  # noqa: B010
        return kind

    return register


def register_encoder(name: str) -> Callable[[F], F]:
    """Name an `Encoder` class, so that a model file can record it with its arguments.

    The arguments must be plain values and be kept as attributes, as a dataclass keeps them.

    Args:
        name: its `type` in configs and model files.
    """
    return ENCODERS.register(name)


def register_transform(name: str) -> Callable[[F], F]:
    """Name a transform, so that a model file can record it for votes and for prediction.

    It is a function `(points, generator) -> points`, or a class of such callables that keeps its
    plain arguments as attributes. It runs in training only, unless it has `always = True`.

    Args:
        name: its `type` in configs and model files.
    """
    return TRANSFORMS.register(name)
