"""The guards, grouped by subject. `table.py` says which of them stand on which edge."""
