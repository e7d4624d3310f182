"""The two units of work: an image with what is known of it, and a question about an image."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Sample:
    id: str
    """Unique in its data set: a COCO id without leading zeros, or a relative path."""
    path: str
    """Absolute or a URI, since workers run in another directory."""
    captions: tuple[str, ...] = ()
    """Reference captions."""
    objects: tuple[str, ...] | None = None
    """The distinct categories annotated in the image, or None where it has no labels."""
    prompts: tuple[str, ...] = ()
    """What to ask in place of the default prompt. Any captions answer them in order."""
    row: int | None = None
    """Where `path` is a Parquet file, the row of it that holds or names the image."""


@dataclass(frozen=True, slots=True)
class Question:
    id: str
    """Unique in its benchmark."""
    path: str
    """The image's absolute path."""
    text: str
    """The whole prompt, with any instruction on how to answer."""
