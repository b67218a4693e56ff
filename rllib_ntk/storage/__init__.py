"""Run folders, on a disk or in a bucket: their checkpoints and tables."""
