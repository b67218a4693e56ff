"""Evidence from episodes: confidence bounds, verdicts and model selection."""
