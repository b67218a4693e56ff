"""An environment's observations and actions as flat vectors, with their names and bounds."""
