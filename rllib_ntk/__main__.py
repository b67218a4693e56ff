"""`python -m rllib_ntk` is the `rllib-ntk` command."""

from rllib_ntk.cli import main

if __name__ == "__main__":
    main()
