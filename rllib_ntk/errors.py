"""The errors a user can cause. The command line prints them without a traceback."""


class InputError(ValueError):
    """A file, option or declaration cannot be used. The message names the entry and the fix."""


class EnvironmentFault(RuntimeError):
    """The environment raised, or returned something that cannot be learned from."""
