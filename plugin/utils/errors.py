class ConfigError(ValueError):
    """A mistake in a config or command, which is reported without a traceback."""
