"""Encoders put points on the grid."""
