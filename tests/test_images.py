import numpy as np
import pytest
from PIL import Image

from unmirage import images
from unmirage.engine.method import BASE
from unmirage.errors import ImageError, UnmirageError
from unmirage.images import find_images, load_image

GREY = (128, 128, 128)


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("grey.png", Image.new("L", (4, 4), 128), GREY),
        ("palette.gif", Image.new("RGB", (4, 4), "red").convert("P"), (255, 0, 0)),
        ("clear.png", Image.new("RGBA", (4, 4), (0, 0, 0, 0)), (255, 255, 255)),
        ("half.png", Image.new("LA", (4, 4), (0, 127)), GREY),
        ("print.jpg", Image.new("CMYK", (8, 8), (255, 0, 0, 0)), (0, 255, 255)),
        ("deep.png", Image.new("I;16", (4, 4), 0x8080), GREY),
        ("deep.tiff", Image.new("I;16B", (4, 4), 0x8080), GREY),
    ],
)
def test_every_kind_of_image_keeps_its_colour(tmp_path, name, image, expected):
    image.save(tmp_path / name)
    assert load_image(tmp_path / name).getpixel((0, 0)) == pytest.approx(expected, abs=2)


def test_a_phone_photo_is_turned_upright(tmp_path, pictures):
    exif = Image.Exif()
    exif[0x0112] = 6
    pictures[1].transpose(Image.Transpose.ROTATE_90).save(tmp_path / "a.png", exif=exif)
    assert np.array_equal(load_image(tmp_path / "a.png"), pictures[1])


def test_a_truncated_or_oversized_file_is_named(tmp_path, pictures, monkeypatch):
    pictures[0].save(whole := tmp_path / "whole.jpg")
    (tmp_path / "cut.jpg").write_bytes(whole.read_bytes()[:-300])
    with pytest.raises(ImageError, match=r"cut\.jpg cannot be read"):
        load_image(tmp_path / "cut.jpg")
    with pytest.raises(ImageError, match="200 times as long"):
        load_image(Image.new("RGB", (201, 1)))
    monkeypatch.setattr(images, "MAX_PIXELS", 100)
    with pytest.raises(ImageError, match=r"whole\.jpg has over 100 pixels"):
        load_image(whole)


def test_a_large_photograph_is_captioned(engine):
    large, small = (Image.new("RGB", size, "teal") for size in [(6000, 4000), (60, 40)])
    first, second = engine.map(BASE.answer, [large, small])
    assert first == second


def test_a_folder_gives_its_images_by_relative_path(tmp_path):
    for name in ["b/1.JPG", "a/1.jpg", "a/été 2.png", "a/notes.txt", "a/._1.jpg", ".git/x.png"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a/linked").symlink_to(tmp_path / "b")
    (tmp_path / "b/loop").symlink_to(tmp_path)
    found = [sample.id for sample in find_images(tmp_path)]
    assert found == ["a/1.jpg", "a/linked/1.JPG", "a/été 2.png", "b/1.JPG"]
    with pytest.raises(UnmirageError, match="does not exist"):
        find_images(tmp_path / "nowhere")
