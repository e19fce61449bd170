"""The errors that users are meant to see."""


class JobriskError(Exception):
    """Bad input or a bad store. The message says what, where and what to do."""


class ArgumentError(JobriskError):
    """A bad option or argument: wrong usage, rather than bad data."""
