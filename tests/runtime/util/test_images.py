import random
from base64 import b64decode
from io import BytesIO

import pytest
from PIL import Image as Pillow

from tui.runtime.util import images


def saved(picture, kind, **options):
    picture.save(data := BytesIO(), kind, **options)
    return data.getvalue()


def loaded(data):
    image, about = images.load(data)
    picture = Pillow.open(BytesIO(b64decode(image.base64)))
    assert picture.get_format_mimetype() == image.media_type
    assert len(image.base64) <= images.MAX_BASE64_CHARS
    return picture, about


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_an_image_within_the_limits_is_sent_as_it_is(kind):
    data = saved(Pillow.new("RGB", (80, 60), "red"), kind)
    image, about = images.load(data)
    assert (b64decode(image.base64), about) == (data, f"{kind} image, 80×60")


@pytest.mark.parametrize("kind", ["GIF", "WEBP", "BMP", "TIFF"])
def test_other_formats_become_png(kind):
    picture, _ = loaded(saved(Pillow.new("RGB", (8, 6), "red"), kind, lossless=True))
    assert (picture.format, picture.getpixel((0, 0))) == ("PNG", (255, 0, 0))


def test_a_wide_image_is_shrunk_in_proportion():
    picture, about = loaded(saved(Pillow.new("P", (4000, 100)), "PNG"))
    assert (picture.size, about) == ((2000, 50), "PNG image, 4000×100, shrunk to 2000×50")


def test_a_heavy_image_is_compressed_until_it_fits(monkeypatch):
    monkeypatch.setattr(images, "MAX_BASE64_CHARS", 20_000)
    noise = Pillow.frombytes("RGBA", (300, 300), random.Random(1).randbytes(360_000))
    assert loaded(saved(noise, "PNG"))[0].format == "JPEG"


def test_a_photo_is_turned_upright():
    exif = Pillow.Exif()
    exif[0x0112] = 6
    assert loaded(saved(Pillow.new("RGB", (40, 20)), "JPEG", exif=exif))[0].size == (20, 40)


def test_sixteen_bit_grey_keeps_its_shade():
    picture, _ = loaded(saved(Pillow.new("I;16", (4, 4), 0x8000), "TIFF"))
    assert picture.getpixel((0, 0)) == (128, 128, 128)


def test_bad_input_is_refused_with_the_cause(monkeypatch):
    whole = saved(Pillow.effect_noise((200, 200), 50), "PNG")
    for data, cause in [(b"BMW cars\n", "not a PNG"), (whole[:900], "damaged"), (b"", "not a")]:
        with pytest.raises(images.ImageError, match=cause):
            images.load(data)
    monkeypatch.setattr(images, "MAX_PIXELS", 100)
    with pytest.raises(images.ImageError, match="scale it down"):
        images.load(whole)


def test_a_png_with_a_damaged_colour_profile_is_sent_without_it():
    picture = Pillow.new("RGB", (8, 8), "red")
    data = saved(picture, "PNG", icc_profile=b"profile").replace(b"ICC Profile", b"ICC Prof1le")
    assert b64decode(images.load(data)[0].base64) == saved(picture, "PNG")
