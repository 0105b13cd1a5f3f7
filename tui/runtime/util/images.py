"""Recognises images, and makes them fit the limits of every model service.

A service refuses the whole request for one bad image, and would do so at every later step. So an
image is decoded in full before it joins a conversation.
"""

import re
import zlib
from base64 import b64encode
from dataclasses import dataclass
from io import BytesIO
from typing import TYPE_CHECKING

from tui.runtime.util.errors import KodaError

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

MAX_FILE_BYTES = 50 * 2**20
MAX_PIXELS = 80_000_000
MAX_SIDE = 2_000  # Anthropic's limit once a request holds over 20 images
MAX_BASE64_CHARS = 5_000_000  # Anthropic's limit for one image, which is the lowest
MAX_CHUNKS = 1_000  # of a PNG, that are checked before its pixels
HEAD_BYTES = 16  # enough for `media_type`
SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff")
SENT_TYPES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})
_SIGNATURES = {
    "png": rb"\x89PNG\r\n",
    "jpeg": rb"\xff\xd8\xff",
    "gif": rb"GIF8[79]a",
    "webp": rb"RIFF....WEBP",
    "bmp": rb"BM....\0\0\0\0",
    "tiff": rb"II\*\0|MM\0\*",
}


@dataclass(frozen=True)
class Image:
    media_type: str
    base64: str


class ImageError(KodaError):
    """The data is not an image that can be sent to a model."""


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def media_type(head: bytes) -> str | None:
    """The type of image that starts with these bytes, whatever its file is called."""
    found = (kind for kind, start in _SIGNATURES.items() if re.match(start, head, re.DOTALL))
    return f"image/{kind}" if (kind := next(found, None)) else None


def load(data: bytes) -> tuple[Image, str]:
    """The image as a model gets it, and a few words on its format and size.

    This blocks, so call it in a thread. Raises ImageError.
    """
    from PIL import Image as Pillow

    if not (kind := media_type(data)):
        raise ImageError("This is not a PNG, JPEG, GIF, WebP, BMP or TIFF image. Convert it first.")
    too_large = ImageError(
        f"The image is over {MAX_FILE_BYTES >> 20} MiB or {MAX_PIXELS // 10**6} million pixels. "
        "Crop it or scale it down."
    )
    if len(data) > MAX_FILE_BYTES:
        raise too_large
    name = kind.removeprefix("image/").upper()
    data = _without_damaged_metadata(data) if name == "PNG" else data
    try:
        with Pillow.open(BytesIO(data), formats=[name]) as picture:
            width, height = picture.size
            if width * height > MAX_PIXELS:
                raise too_large
            about = f"{name} image, {width}×{height}"
            if _fits(data) and max(width, height) <= MAX_SIDE and _is_plain(picture, kind):
                picture.load()
                return Image(kind, b64encode(data).decode()), about
            image, size = _shrink(picture, lossy=kind == "image/jpeg")
    except Pillow.DecompressionBombError:
        raise too_large from None
    except (OSError, ValueError, SyntaxError, EOFError):
        raise ImageError(f"This {name} image is damaged or incomplete. Save it again.") from None
    shrunk = max(size) < max(width, height)
    return image, about + (f", shrunk to {size[0]}×{size[1]}" if shrunk else "")


def _without_damaged_metadata(png: bytes) -> bytes:
    """Viewers skip an optional chunk whose checksum is wrong, but Pillow refuses the whole file."""
    kept, start = [png[:8]], 8
    while start < len(png) and png[start + 4 : start + 8] != b"IDAT" and len(kept) < MAX_CHUNKS:
        chunk = png[start : start + 12 + int.from_bytes(png[start : start + 4])]
        is_intact = zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])
        kept.append(chunk if is_intact or not chunk[4:5].islower() else b"")
        start += len(chunk)
    return b"".join((*kept, png[start:]))


def _fits(data: bytes) -> bool:
    return len(data) <= MAX_BASE64_CHARS // 4 * 3


def _is_plain(picture: "Picture", kind: str) -> bool:
    """OpenAI refuses animations, local servers read only PNG and JPEG, and none reads EXIF."""
    from PIL.ExifTags import Base

    return (
        kind in ("image/png", "image/jpeg")
        and picture.mode != "CMYK"
        and not getattr(picture, "is_animated", False)
        and picture.getexif().get(Base.Orientation, 1) == 1
    )


def _shrink(picture: "Picture", *, lossy: bool) -> tuple[Image, tuple[int, int]]:
    """PNG keeps a screenshot's text sharp, so JPEG is used only for photos or to fit."""
    from PIL import Image as Pillow
    from PIL import ImageOps

    picture.draft(None, (MAX_SIDE, MAX_SIDE))  # JPEG decodes much faster at a smaller scale
    picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith("I;16"):  # a plain conversion would clip all but 256 levels to white
        picture = picture.convert("I").point(lambda level: level / 256)
    picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    side = MAX_SIDE
    while True:
        picture.thumbnail((side, side))
        saved = BytesIO()
        if lossy:
            flat = Pillow.new("RGB", picture.size, "white")
            flat.paste(picture, mask=picture if picture.mode == "RGBA" else None)
            flat.save(saved, "JPEG", quality=85)
        else:
            picture.save(saved, "PNG")
        if _fits(data := saved.getvalue()):
            kind = "image/jpeg" if lossy else "image/png"
            return Image(kind, b64encode(data).decode()), picture.size
        side, lossy = side * 3 // 4 if lossy else side, True
