"""A file to an upright RGB image, whatever its mode and size."""

import struct
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, UnidentifiedImageError

from lmkl_dask.arrays import Array

MAX_PIXELS = 80_000_000
WORKING_SIDE = 1024
"""Larger images are shrunk to this as they are read."""

DEPTHS = (8, 10, 12, 14, 16)
"""Cameras save these bits a channel in files of 16. A photo has the least that holds its values."""

FULL_RANGE = "full_range"
"""In the `info` of a photo of more than 8 bits: the photo, if 65,535 is taken as white."""

_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "HEIF", "JPEG2000")
_TOO_LARGE = f"has more than the limit of {MAX_PIXELS:,} pixels"
_SHORTEST_SIDE = 32
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_OTHER_BYTE = {"RGB;16B": "RGB;16L", "RGB;16L": "RGB;16B", "RGB;16N": "RGB;16B"}

pillow_heif.register_heif_opener(decode_threads=1)


class UnreadableImageError(Exception):
    """The message is the reason, as the end of a sentence about the file."""


def open_image(path: Path) -> Any:
    """Reads only the header."""
    Image.init()
    return Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN])


def load_image(photo: Any) -> Image.Image:
    """Read a `Path`, or copy a PIL image."""
    given = not isinstance(photo, Path)
    try:
        with nullcontext(photo) if given else open_image(photo) as opened:
            if opened.width * opened.height > MAX_PIXELS:
                raise UnreadableImageError(_TOO_LARGE)
            if not given:
                opened.draft(None, (WORKING_SIDE, WORKING_SIDE))
            if (deep := _deep_pixels(opened, None if given else photo)) is None:
                return _finished(opened, opened)
            depth = next((bits for bits in DEPTHS if deep.max() < 2**bits), 16)
            image = _finished(_scaled(deep, depth), opened)
            full = opened if opened.mode == "RGB" else _scaled(deep, 16)
            image.info[FULL_RANGE] = _finished(full, opened)
            return image
    except (UnreadableImageError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise UnreadableImageError(_TOO_LARGE) from None
    except UnidentifiedImageError:
        raise UnreadableImageError(f"is not an image in one of {', '.join(_FORMATS)}") from None
    except Exception as error:  # Pillow's decoders raise errors of any type for a damaged file
        cause = getattr(error, "strerror", None) or error
        raise UnreadableImageError(f"cannot be read: {cause}") from None


def _deep_pixels(image: Any, path: Path | None) -> Array | None:
    """The values of an image of 16 bits a channel."""
    if image.mode.startswith("I"):
        pixels = np.asarray(image)
        if pixels.min() >= 0 and pixels.max() < 2**16:
            return pixels
    if image.mode in ("I", "F"):
        raise UnreadableImageError("has 32-bit pixels, whose range is unknown; save 8 or 16 bits")
    if path is None or not image.tile or _raw_mode(image.tile[0]) not in _OTHER_BYTE:
        return None
    # Of colours, Pillow keeps the upper byte. Told the other order of bytes, it gives the lower.
    with open_image(path) as lower:
        lower.tile = [_with_other_byte(tile) for tile in lower.tile]
        return np.asarray(image, np.uint16) << 8 | np.asarray(lower)


def _raw_mode(tile: Any) -> Any:
    return tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args


def _with_other_byte(tile: Any) -> Any:
    mode = _OTHER_BYTE[_raw_mode(tile)]
    return tile._replace(args=(mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode)


def _scaled(pixels: Array, depth: int) -> Image.Image:
    return Image.fromarray(np.rint(pixels / np.float32((2**depth - 1) / 255)).astype(np.uint8))


def _finished(image: Image.Image, original: Image.Image) -> Image.Image:
    """In RGB, upright as the header of the `original` says, and no larger than needed."""
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    image = image.convert("RGB")
    # ImageOps.exif_transpose writes the header anew, which fails on any odd entry in it.
    with suppress(KeyError, TypeError, ValueError, SyntaxError, struct.error):
        image = image.transpose(_TURNS[original.getexif()[ExifTags.Base.Orientation]])
    image.thumbnail((WORKING_SIDE, WORKING_SIDE))
    return image


def grey_square(image: Image.Image, side: int) -> Array:
    """Stretched to `side` by `side`, as uint8."""
    return np.array(image.convert("L").resize((side, side), Image.Resampling.BILINEAR))


def grey_within(image: Image.Image, side: int) -> Array:
    """Scaled so that the longer side is `side`, with values from 0 to 1."""
    width, height = (max(round(n * side / max(image.size)), _SHORTEST_SIDE) for n in image.size)
    scaled = image.convert("L").resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(scaled, np.float32) / 255
