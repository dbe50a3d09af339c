"""Tasks: requests whose answers are fetched later. `table.py` is the place to start."""
