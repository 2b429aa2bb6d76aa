import struct
import zlib

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

from lmkl_dask.images.extractors.histograms import Hog
from lmkl_dask.images.loading import UnreadableImageError, load_image

PIXELS = np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype=np.uint8)


def reloaded(image, path, **options):
    image.save(path, **options)
    return np.asarray(load_image(path))


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm"])
@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_grey_of_8_and_16_bits_gives_three_equal_bands(tmp_path, name, scale):
    found = reloaded(Image.fromarray(PIXELS[..., 0] * scale), tmp_path / name)
    assert_array_equal(found, PIXELS[..., [0, 0, 0]])


@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, -1), (8, 1)])
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_exif_rotation_is_applied(tmp_path, name, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    found = reloaded(Image.fromarray(PIXELS), tmp_path / name, exif=exif)
    assert_array_equal(found, np.rot90(PIXELS, turns))


def test_what_is_transparent_becomes_white(tmp_path):
    opaque = PIXELS[..., :1] > 100
    image = Image.fromarray(np.dstack([PIXELS, 255 * opaque.astype(np.uint8)]))
    assert_array_equal(reloaded(image, tmp_path / "a.png"), np.where(opaque, PIXELS, 255))
    assert (reloaded(Image.new("P", (4, 4)), tmp_path / "b.png", transparency=0) == 255).all()


def test_a_large_turned_cmyk_photo_is_shrunk_upright_in_its_colour(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    found = reloaded(
        Image.new("CMYK", (2400, 1200), (0, 255, 255, 0)), tmp_path / "a.jpg", exif=exif
    )
    assert found.shape == (1024, 512, 3)
    assert np.abs(found.astype(int) - [255, 0, 0]).max() < 4


@pytest.mark.parametrize("side", [9_000, 20_000])
def test_an_image_past_the_limit_is_refused_by_its_header(tmp_path, side):
    Image.new("L", (1, 1)).save(tmp_path / "a.png")
    data = (tmp_path / "a.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    (tmp_path / "a.png").write_bytes(
        data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]
    )
    with pytest.raises(UnreadableImageError, match="80,000,000 pixels"):
        load_image(tmp_path / "a.png")


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.bmp", "a.gif"])
@pytest.mark.parametrize("share", [0, 0.02, 0.5, 0.8])
def test_a_cut_file_is_never_half_read(tmp_path, name, share):
    Image.fromarray(np.tile(PIXELS, (3, 3, 1))).save(tmp_path / name)
    data = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(data[: int(share * len(data))])
    with pytest.raises(UnreadableImageError):
        load_image(tmp_path / name)


def test_a_pillow_without_avif_names_a_corrupt_photo(tmp_path, monkeypatch):
    Image.init()
    monkeypatch.delitem(Image.OPEN, "AVIF", raising=False)
    (path := tmp_path / "a.jpg").write_bytes(b"no photo")
    with pytest.raises(UnreadableImageError, match="is not an image"):
        load_image(path)


def test_floating_point_pixels_are_refused(tmp_path):
    with pytest.raises(UnreadableImageError, match="32-bit"):
        reloaded(Image.new("F", (8, 8), 0.5), tmp_path / "a.tif")


def deep_png(path, pixels):
    """Pillow writes no colours of 16 bits."""

    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = struct.pack(">IIBBBBB", *pixels.shape[1::-1], 16, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    parts = chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + parts)


@pytest.mark.parametrize("depth", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("form", ["grey.png", "grey.tif", "rgb.png", "rgb.tif", "packed.tif"])
def test_a_photo_is_the_same_at_any_depth(tmp_path, depth, form):
    pixels = PIXELS[..., [0, 0, 0]] if form.startswith("grey") else PIXELS
    deep = np.rint(pixels * ((2**depth - 1) / 255)).astype(np.uint16)
    if form.startswith("grey"):
        Image.fromarray(deep[..., 0]).save(tmp_path / form)
    elif form.endswith("png"):
        deep_png(tmp_path / form, deep)
    else:
        tifffile.imwrite(tmp_path / form, deep, compression="zlib" if "packed" in form else None)
    image = load_image(tmp_path / form)
    assert_array_equal(image, pixels)
    # An extractor that was stored without depths sees what it saw then.
    before = np.rint(deep[..., [0, 0, 0]] / 257) if form.startswith("grey") else deep >> 8
    assert_array_equal(Hog().seen(image), before)


def test_an_odd_entry_in_the_header_does_not_keep_a_photo_from_turning(tmp_path):
    turned, resolution = (
        struct.pack("<HHII", 274, 3, 1, 8),
        struct.pack("<HHI4s", 283, 2, 4, b"300"),
    )
    exif = b"Exif\0\0II*\0\x08\0\0\0\x02\0" + turned + resolution + bytes(4)
    assert reloaded(Image.fromarray(PIXELS), tmp_path / "a.jpg", exif=exif).shape == (30, 20, 3)


def test_heic_is_read_and_turned_once(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    pixels = np.zeros((64, 96, 3), np.uint8)
    pixels[:32, :32] = (250, 20, 20)
    found = reloaded(Image.fromarray(pixels), tmp_path / "a.heic", exif=exif.tobytes(), quality=95)
    assert np.abs(found.astype(int) - np.rot90(pixels, -1)).mean() < 3
