"""Formats of pen strokes."""
