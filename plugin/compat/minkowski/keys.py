"""The name under which a coordinate manager keeps a set of sites."""

from collections.abc import Sequence


class CoordinateMapKey:
    """Names a set of sites by its tensor stride and a text.

    Args:
        tensor_stride: the distance between neighbouring sites along each axis. One number is
            instead the count of coordinate columns, for a key that `set_key` fills in later.
        string_id: tells sets of one stride apart.

    >>> CoordinateMapKey([2, 2], "pruned").get_key()
    ([2, 2], 'pruned')
    """

    def __init__(self, tensor_stride: Sequence[int] | int, string_id: str = "") -> None:
        self._name: tuple[tuple[int, ...], str] | None = None
        if isinstance(tensor_stride, int):
            self._columns = tensor_stride
        else:
            self.set_key(tensor_stride, string_id)

    def set_key(self, tensor_stride: Sequence[int], string_id: str) -> None:
        """Fill the key in.

        Args:
            tensor_stride, string_id: as in the constructor.
        """
        self._name = (tuple(map(int, tensor_stride)), string_id)
        self._columns = 1 + len(tensor_stride)

    def is_key_set(self) -> bool:
        """Whether the key names a set yet."""
        return self._name is not None

    def get_key(self) -> tuple[list[int], str]:
        """The tensor stride and the text."""
        if self._name is None:
            raise ValueError("the coordinate map key has not been set")
        return list(self._name[0]), self._name[1]

    def get_tensor_stride(self) -> list[int]:
        """The distance between neighbouring sites along each axis; zeros after a global pool."""
        return self.get_key()[0]

    def get_coordinate_size(self) -> int:
        """The number of coordinate columns: the sample, and one for each axis."""
        return self._columns

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CoordinateMapKey) and self._name == other._name

    def __hash__(self) -> int:
        return hash(self._name)

    def __repr__(self) -> str:
        return f"CoordinateMapKey{self.get_key() if self._name else '(not set)'}"
