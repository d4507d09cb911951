"""Parsers for the files that users have. Each returns what a file holds or raises `DataError`."""
