"""Carrying out a config: training, scoring and predicting."""
