"""Failures that the user can act on. The commands print these without a traceback."""


class BvcrError(Exception):
    """The job cannot be done; the message names the cause."""


class UsageError(BvcrError):
    """The arguments or settings are wrong."""


class OtherArgumentsError(UsageError):
    """A run cannot go on, as it began with others."""


class OtherImagesError(BvcrError):
    """A run cannot go on, as it began with others."""


class FileInUseError(BvcrError):
    """Windows replaces no file that another program has open."""


class ImageError(BvcrError):
    """One file cannot be read as an image."""


class OutOfMemoryError(BvcrError):
    """The same job may work later."""


class NotFiniteError(BvcrError):
    """A model's answers are not numbers."""


def refuse_newer_format(name: object, version: int, newest_known: int) -> None:
    if version > newest_known:
        raise BvcrError(
            f"{name} has format version {version}, and this bvcr reads up to {newest_known}. Upgrade bvcr."
        )
