"""Small parts that several packages share."""
