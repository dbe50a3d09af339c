"""Records in, violations out. Nothing here does I/O or reads a clock."""
