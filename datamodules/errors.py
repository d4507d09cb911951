class DataError(ValueError):
    """Data, or a setting for it, that cannot be used. The message says where and why."""
