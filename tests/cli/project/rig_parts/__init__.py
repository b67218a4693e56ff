"""A package beside the environment's file."""
