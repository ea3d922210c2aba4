"""The one place where images are decoded, so that every model sees what a viewer shows."""

import hashlib
import io
import warnings
from pathlib import Path
from typing import TypedDict

from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from harness.core.items import Picture

MAX_FILE_BYTES = 50_000_000
MAX_PIXELS = 64_000_000
FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF", "AVIF")
PIXELS_VERSION = 1  # in every cache key; raise it when `decode` changes what a file looks like


class UnusableImage(Exception):
    """The message is the cause, worded to follow the file's name."""


def read_bytes(path: Path) -> tuple[bytes, str]:
    """A file's content and its hash."""
    try:
        if not path.is_file():
            raise UnusableImage("is missing")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UnusableImage(f"is larger than the limit of {MAX_FILE_BYTES // 10**6} MB")
        data = path.read_bytes()
    except OSError as error:
        raise UnusableImage(f"cannot be read ({error.strerror})") from None
    if not data:
        raise UnusableImage("is empty")
    return data, hashlib.sha256(data).hexdigest()


class Facts(TypedDict):
    width: int
    height: int
    media_type: str | None


def inspect(data: bytes) -> Facts:
    """Decode to the end of the file; gives the upright size and, for an ordinary file, its media type."""
    too_large = UnusableImage(f"has more than the limit of {MAX_PIXELS:,} pixels")
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(data), formats=FORMATS) as image:
            width, height = image.size
            if width * height > MAX_PIXELS:
                raise too_large
            plain_mode = image.mode in ("RGB", "L", "P", "RGBA")
            image.draft("L" if plain_mode else None, (1, 1))  # a JPEG shows any damage at an eighth of its size too
            image.load()
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
            ordinary = (
                image.format in ("JPEG", "PNG")
                and plain_mode
                and orientation == 1
                and not getattr(image, "is_animated", False)
                and not _shows_through(image)
            )
            if orientation in (5, 6, 7, 8) and image.format != "TIFF":  # Pillow turns a TIFF by itself
                width, height = height, width
            return {"width": width, "height": height, "media_type": image.get_format_mimetype() if ordinary else None}
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise UnusableImage(f"is not an image of a known format ({', '.join(FORMATS)})") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise UnusableImage(f"is damaged ({error})") from None


def _shows_through(image: Image.Image) -> bool:
    return image.has_transparency_data and image.convert("RGBA").getchannel("A").getextrema() != (255, 255)


def decode(data: bytes) -> Image.Image:
    """Upright RGB pixels: the first frame, with transparency on white."""
    with warnings.catch_warnings(action="ignore"):
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(data), formats=FORMATS))
    if image.mode.startswith("I"):  # 16-bit grey, which convert() would clip to white
        image = image.convert("I").point(lambda value: value * (1 / 257) + 0.5).convert("L")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _unchanged_bytes(picture: Picture) -> bytes:
    try:
        data, digest = read_bytes(picture.path)
    except UnusableImage as error:
        raise UnusableImage(f"{picture.path} {error}") from None
    if digest != picture.digest:
        raise UnusableImage(f"{picture.path} changed during the run")
    return data


def pixels(picture: Picture) -> Image.Image:
    return decode(_unchanged_bytes(picture))


def encoded(picture: Picture) -> tuple[str, bytes]:
    """A media type and bytes for a server: the file itself if it is ordinary, else its pixels as a PNG."""
    if picture.media_type:
        return picture.media_type, _unchanged_bytes(picture)
    buffer = io.BytesIO()
    image = pixels(picture)
    image.info.clear()
    image.save(buffer, "PNG", compress_level=3)
    return "image/png", buffer.getvalue()
