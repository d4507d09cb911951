"""Samples and targets, and the errors and registries that the whole package uses."""
