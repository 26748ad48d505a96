"""Failures that the user can act on. The commands print these without a traceback."""


class BvcrError(Exception):
    """The job cannot be done; the message names the cause."""


class UsageError(BvcrError):
    """The arguments or settings are wrong."""


class ImageError(BvcrError):
    """One file cannot be read as an image."""
