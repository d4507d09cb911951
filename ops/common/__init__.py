"""What the operators and the backends both build on. Nothing here knows a particular backend."""
