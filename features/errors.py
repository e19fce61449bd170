"""The one error that users are meant to see."""


class JobriskError(Exception):
    """Bad input, settings or store. The message says what, where and what to do."""
