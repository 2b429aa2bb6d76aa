"""A file to an upright RGB image, whatever its mode and size."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from lmkl_dask.arrays import Array

MAX_PIXELS = 80_000_000
WORKING_SIDE = 1024
"""Larger images are shrunk to this as they are read."""

_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")
_TOO_LARGE = f"has more than the limit of {MAX_PIXELS:,} pixels"
_SHORTEST_SIDE = 32


class UnreadableImageError(Exception):
    """The message is the reason, as the end of a sentence about the file."""


def load_image(photo: Any) -> Image.Image:
    """Read a `Path`, or copy a PIL image."""
    Image.init()
    formats, given = [name for name in _FORMATS if name in Image.OPEN], not isinstance(photo, Path)
    try:
        with nullcontext(photo) if given else Image.open(photo, formats=formats) as opened:
            if opened.width * opened.height > MAX_PIXELS:
                raise UnreadableImageError(_TOO_LARGE)
            if not given:
                opened.draft(None, (WORKING_SIDE, WORKING_SIDE))
            image = _rgb(ImageOps.exif_transpose(opened), opened.format)
    except Image.DecompressionBombError:
        raise UnreadableImageError(_TOO_LARGE) from None
    except UnidentifiedImageError:
        raise UnreadableImageError(f"is not an image in one of {', '.join(_FORMATS)}") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UnreadableImageError(f"cannot be read: {cause}") from None
    image.thumbnail((WORKING_SIDE, WORKING_SIDE))
    return image


def _rgb(image: Image.Image, file_format: str | None) -> Image.Image:
    if image.mode.startswith("I;16") or (image.mode == "I" and file_format == "PPM"):
        # Pillow would clip 16-bit values, not scale them.
        image = Image.fromarray(np.rint(np.asarray(image) / np.float32(257)).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise UnreadableImageError("has 32-bit pixels, whose range is unknown; save 8 or 16 bits")
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def grey_square(image: Image.Image, side: int) -> Array:
    """Stretched to `side` by `side`, as uint8."""
    return np.array(image.convert("L").resize((side, side), Image.Resampling.BILINEAR))


def grey_within(image: Image.Image, side: int) -> Array:
    """Scaled so that the longer side is `side`, with values from 0 to 1."""
    width, height = (max(round(n * side / max(image.size)), _SHORTEST_SIDE) for n in image.size)
    scaled = image.convert("L").resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(scaled, np.float32) / 255
