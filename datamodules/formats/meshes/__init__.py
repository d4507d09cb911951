"""Formats of meshes and occupancy grids."""
