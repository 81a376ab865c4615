"""The one exception for bad input."""


class DataError(ValueError):
    """Input that cannot give a trustworthy result. The message names the file, cause and remedy."""
