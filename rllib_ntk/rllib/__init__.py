"""The shell that runs training as an RLlib Algorithm, and under Tune."""
