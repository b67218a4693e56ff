"""The experiment file: its schema, its loader and the shipped presets."""
