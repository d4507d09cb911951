"""Writing scans again with their predictions, as `sparselight predict` does."""
