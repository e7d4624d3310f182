"""Image files as upright RGB pictures."""

import hashlib
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from unmirage.errors import ImageError, UnmirageError
from unmirage.folders import IMAGE_SUFFIXES, image_names, is_image
from unmirage.records import normal_id
from unmirage.samples import Sample
from unmirage.storage import Location, Place

MAX_PIXELS = 160_000_000
MAX_ASPECT = 200


@dataclass(frozen=True)
class Encoded:
    """An image file's bytes, such as a Parquet row holds."""

    name: str
    data: bytes = field(repr=False)

    def __str__(self) -> str:
        return self.name


ImageLike = Image.Image | Encoded | str | Path
"""A string is a path or a URI."""


def load_image(source: ImageLike) -> Image.Image:
    """The picture as a viewer shows it: rotated, 8-bit, and on white where it is transparent."""
    try:
        with _opened(source) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ImageError(f"{source} has over {MAX_PIXELS:,} pixels: scale it down")
            if max(image.size) > MAX_ASPECT * min(image.size):
                raise ImageError(f"{source} is over {MAX_ASPECT} times as long as wide: crop it")
            return _as_rgb(image)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ImageError(f"{source} cannot be read as an image: {error}") from error


def _opened(source: ImageLike) -> AbstractContextManager[Image.Image]:
    if isinstance(source, Image.Image):
        return nullcontext(source)
    if isinstance(source, Encoded):
        return Image.open(BytesIO(source.data))
    place = Place(str(source))
    return Image.open(BytesIO(place.read()) if place.remote else source)


def _as_rgb(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # Pillow would clip 16 bits to white, not scale them
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def pixel_digest(image: Image.Image) -> str:
    return hashlib.sha256(repr(image.size).encode() + image.tobytes()).hexdigest()


def image_key(path: str) -> str:
    """The same for a COCO photograph wherever it lies and however it is named; else its path."""
    key = normal_id(Place(path).name)
    return key if key.isdecimal() else path


def find_images(location: Location) -> list[Sample]:
    """The image at `location`, or those below it, by relative path."""
    if (source := Place.at(location)).is_file():
        return [Sample(Place(str(location)).name, source.uri)]
    if source.remote:
        names = sorted(filter(is_image, source.listing(recursive=True)))
    else:
        names = image_names(Path(source.uri)) if source.exists() else []
    if not names:
        problem = f"holds no images ({', '.join(IMAGE_SUFFIXES)})"
        raise UnmirageError(f"{location} {problem if source.exists() else 'does not exist'}")
    return [Sample(name, (source / name).uri) for name in names]
