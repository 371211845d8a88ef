"""Why a build stops."""


class BuildError(Exception):
    """A cause and a next step, for a person."""


class InputUnavailable(BuildError):
    """No mirror offers a file that the lock names."""
