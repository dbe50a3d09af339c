"""Finding faults, shrinking them and confirming them, whichever role is played."""
