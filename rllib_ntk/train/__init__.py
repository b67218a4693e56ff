"""A run: its updates, its record and its ending."""
