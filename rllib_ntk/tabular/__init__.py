"""Constrained problems that are small enough to solve exactly, and their duals."""
