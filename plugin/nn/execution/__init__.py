"""Running a tree of layers as a flat list of fused steps."""
