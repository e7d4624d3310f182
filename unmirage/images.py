"""Image files as upright RGB pictures."""

import hashlib
from contextlib import nullcontext
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from unmirage.errors import ImageError, UnmirageError
from unmirage.folders import IMAGE_SUFFIXES, image_files
from unmirage.records import normal_id
from unmirage.samples import Sample

MAX_PIXELS = 160_000_000
MAX_ASPECT = 200

ImageLike = Image.Image | str | Path


def load_image(source: ImageLike) -> Image.Image:
    """The picture as a viewer shows it: rotated, 8-bit, and on white where it is transparent."""
    try:
        with (
            nullcontext(source) if isinstance(source, Image.Image) else Image.open(source) as image
        ):
            if image.width * image.height > MAX_PIXELS:
                raise ImageError(f"{source} has over {MAX_PIXELS:,} pixels: scale it down")
            if max(image.size) > MAX_ASPECT * min(image.size):
                raise ImageError(f"{source} is over {MAX_ASPECT} times as long as wide: crop it")
            return _as_rgb(image)
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ImageError(f"{source} cannot be read as an image: {error}") from error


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
    key = normal_id(Path(path).name)
    return key if key.isdecimal() else path


def find_images(source: Path) -> list[Sample]:
    """The image at `source`, or those below it, by relative path."""
    if source.is_file():
        return [Sample(source.name, str(source.absolute()))]
    if not source.is_dir():
        raise UnmirageError(f"{source} does not exist")
    samples = [
        Sample(file.relative_to(source).as_posix(), str(file.absolute()))
        for file in image_files(source)
    ]
    if not samples:
        raise UnmirageError(f"{source} holds no images ({', '.join(IMAGE_SUFFIXES)})")
    return samples
