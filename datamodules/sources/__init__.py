"""Where samples come from: a folder's files, their table, and the cache of parsed files."""
