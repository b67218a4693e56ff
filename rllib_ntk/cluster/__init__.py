"""Starting or joining Ray, and calling workers on it."""
