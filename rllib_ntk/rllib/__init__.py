"""The thin shell that runs training on RLlib. Only this package imports Ray."""
