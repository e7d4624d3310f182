"""The errors that a user can mend."""


class UnmirageError(Exception):
    """A mistake in the input. The message is one line: the file or flag, and the way out."""


class ImageError(UnmirageError):
    """A file that cannot be read as an image."""


class DamagedError(UnmirageError):
    """A stored file that has been cut short or overwritten."""
