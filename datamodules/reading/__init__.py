"""From a file's coordinates and fields to positions in metres, features and labels."""
