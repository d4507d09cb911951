"""Choosing the samples of each batch, and joining them into tensors."""
