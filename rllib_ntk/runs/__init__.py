"""What the commands do with an experiment or a run."""
