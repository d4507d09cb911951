"""Deciding which split each sample of a folder is in, and keeping a record of that."""
