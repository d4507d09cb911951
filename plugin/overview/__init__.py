"""What a folder of data holds, for `sparselight inspect`."""

__all__: list[str] = []
