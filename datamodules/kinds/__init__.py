"""The kinds of data and their bases. Scans have a package of their own beside this one."""
