import io
import os
import struct
import subprocess
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
import pyvips
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageDraw, PngImagePlugin

from bvcr import images
from bvcr.errors import ImageError
from bvcr.folders import find_images
from bvcr.images import load_image
from bvcr.labels.layout import Domain
from helpers import CHECKOUT, write_png

SIZE = 32
seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))


def picture():
    y, x = np.mgrid[:96, :128]
    return Image.fromarray(np.stack([x * 2, y * 2, 255 - x - y], axis=2).astype(np.uint8))


def difference(path, reference):
    return np.abs(load_image(path, SIZE).astype(int) - load_image(reference, SIZE)).mean()


@pytest.mark.parametrize(
    ("mode", "format", "options"),
    [
        ("RGB", "JPEG", {"progressive": True}),
        ("CMYK", "JPEG", {}),
        ("RGBA", "PNG", {}),
        ("P", "PNG", {}),
        ("RGB", "PNG", {"icc_profile": ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()}),
        ("RGB", "PNG", {"icc_profile": b"not a profile"}),
        ("RGB", "WEBP", {}),
        ("RGB", "AVIF", {}),
        ("RGB", "GIF", {"save_all": True, "append_images": [Image.new("RGB", (128, 96))]}),
        ("RGB", "BMP", {}),
        ("RGB", "TIFF", {"compression": "tiff_lzw"}),
        ("CMYK", "TIFF", {}),
    ],
)
def test_the_same_picture_in_any_form_under_a_wrong_name(mode, format, options):
    picture().convert(mode).save("wrong.JPG", format, **options)
    assert difference("wrong.JPG", picture()) < 3


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_undone(format, orientation):
    upright = np.array(picture())
    across = upright.transpose(1, 0, 2)
    stored = [upright, upright[:, ::-1], upright[::-1, ::-1], upright[::-1]]
    stored += [across, across[::-1], across[::-1, ::-1], across[:, ::-1]]
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(stored[orientation - 1]).save("turned", format, exif=exif)
    assert difference("turned", picture()) < 3


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_16_bit_files_keep_their_brightness(tmp_path, bits, mode):
    reference = picture().convert(mode)
    wide = (np.array(reference) / 255 * (2**bits - 1)).round().astype(">u2")
    write_png(tmp_path / "wide.png", 128, 96, 16, 0 if mode == "L" else 2, [row.tobytes() for row in wide])
    assert difference("wide.png", reference) < 1


@pytest.mark.parametrize("scale", [np.uint16(16), np.int32(257), np.float32(1 / 255)])
def test_wide_grey_tiffs(scale):
    grey = picture().convert("L")
    Image.fromarray(np.array(grey) * scale).save("wide.tif")
    assert difference("wide.tif", grey) < 1


def save_wide(values, name="wide.tif", orientation=1):
    image = pyvips.Image.new_from_array(np.ascontiguousarray(values))
    if values.dtype == np.uint16:
        image = image.copy(interpretation="rgb16" if values.ndim == 3 else "grey16")
    image.set_type(pyvips.GValue.gint_type, "orientation", orientation)
    image.write_to_file(name)
    return name


def scene(mode):
    """From 0 to 1, with a patch of each."""
    shares = np.array(picture().convert(mode)) / 255
    shares[:8, :8], shares[-8:, -8:] = 0, 1
    return shares


def as_8_bits(shares):
    return Image.fromarray((255 * shares).round().astype(np.uint8))


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize(
    ("dtype", "black", "white"),
    [
        pytest.param(np.float32, 0, 1, id="floats"),
        pytest.param(np.float32, 0, 255, id="floats to 255"),
        pytest.param(np.float32, 0, 1e-4, id="faint"),
        pytest.param(np.float32, -80, -20, id="decibels"),
        pytest.param(np.float32, -25, 5, id="decibels about zero"),
        pytest.param(np.float32, 290, 310, id="kelvin"),
        pytest.param(np.uint16, 29_000, 31_000, id="centikelvin"),
        pytest.param(np.uint16, 0, 4095, id="12 bits"),
        pytest.param(np.int16, -1000, 3000, id="signed"),
    ],
)
def test_wide_samples_give_the_picture_whatever_a_stray_pixel_holds(mode, dtype, black, white):
    shares = np.dstack([scene("L")] * 3) if mode == "RGB" and black > 0 else scene(mode)
    values = (black + (white - black) * shares).astype(dtype)
    assert difference(save_wide(values), as_8_bits(shares)) < 1
    strays = [np.inf, -np.inf, np.nan, 3e38, -9999] if values.dtype.kind == "f" else [np.iinfo(dtype).max, 0]
    for stray in strays:
        values[40, 50] = stray
        assert difference(save_wide(values), as_8_bits(shares)) < 1
    values[40], shares[40] = (
        strays[-1],
        max(0, (strays[-1] - black) / (white - black)),
    )  # A dead row, or a strip with no data.
    assert difference(save_wide(values), as_8_bits(shares)) < 1


def test_a_plain_surface_in_16_bit_colour_keeps_its_colour():
    values = 65535 * np.random.default_rng(0).normal([0.5, 0.45, 0.4], 0.003, (40, 40, 3))
    assert difference(save_wide(values.astype(np.uint16)), Image.new("RGB", (9, 9), (128, 115, 102))) < 1


def test_floats_that_overshoot_a_little_keep_their_scale():
    values = scene("L").astype(np.float32)
    values[:8, :8], values[-8:, -8:] = -0.03, 1.02
    assert difference(save_wide(values), as_8_bits(scene("L"))) < 0.1


def test_32_bit_samples_do_not_wrap():
    assert (
        difference(
            save_wide((4e9 * scene("L")).astype(np.uint32)), as_8_bits(1.1 * scene("L").clip(max=1 / 1.1))
        )
        < 1
    )


def test_a_maps_no_data_value_does_not_set_the_scale():
    values = scene("L").astype(np.float32)
    values[:8, :8] = -9999
    Image.fromarray(values).save("map.tif", tiffinfo={42113: "-9999"})
    assert difference("map.tif", as_8_bits(scene("L"))) < 0.1


@pytest.mark.parametrize("dark_level", [0, 1000])
def test_like_frames_come_out_alike_at_every_exposure(dark_level):
    frames = [
        load_image(Image.fromarray((dark_level + gain * scene("L")).astype(np.float32)), SIZE).astype(int)
        for gain in np.geomspace(0.1, 100_000, 700)  # Each is 2% above the last.
    ]
    assert np.abs(np.diff(frames, axis=0)).mean(axis=(1, 2, 3)).max() < 5
    assert min(np.ptp(frame) for frame in frames) > 50


@pytest.mark.parametrize("name", ["wide.png", "wide.tif"])
def test_wide_colour_keeps_its_transparency_and_orientation(name):
    alpha = np.tile(np.arange(128) < 64, (96, 1))
    values = np.dstack([4095 * scene("RGB"), 65535 * alpha]).astype(np.uint16)
    save_wide(values[::-1, ::-1], name, orientation=3)
    assert difference(name, as_8_bits(np.dstack([scene("RGB"), alpha]))) < 1
    Path(name).write_bytes(Path(name).read_bytes()[:-3000])
    with pytest.raises(ImageError, match="damaged"):
        load_image(name, SIZE)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize("ink", ["black", "white"])
def test_line_art_on_a_transparent_ground_is_black_on_white(mode, ink):
    art, expected = Image.new("RGBA", (64, 64)), Image.new("RGB", (64, 64), "white")
    ImageDraw.Draw(art).ellipse((8, 8, 56, 56), outline=ink, width=4)
    ImageDraw.Draw(expected).ellipse((8, 8, 56, 56), outline="black", width=4)
    art.convert(mode).save("art.png")
    assert difference("art.png", expected) < 1


def test_a_white_object_with_a_dark_outline_is_not_inverted():
    art = Image.new("RGBA", (64, 64))
    ImageDraw.Draw(art).ellipse((4, 4, 60, 60), fill="white", outline="black", width=1)
    assert load_image(art, SIZE)[16, 16].tolist() == [255, 255, 255]


def test_heic_is_read_by_a_libheif_with_its_security_fixes():
    # `picture()`, stored on its side.
    assert difference(CHECKOUT / "tests/stored/picture.heic", picture()) < 3
    assert tuple(map(int, pillow_heif.libheif_version().split("."))) >= (1, 23, 7)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("format", "options"), [("JPEG", {}), ("TIFF", {"compression": "packbits"})])
def test_a_200_megapixel_photo(format, options):
    Image.new("L", (16320, 12240), 90).save("huge", format, **options)
    assert abs(load_image("huge", SIZE).mean() - 90) < 2


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("format", "mode"), [("JPEG", "RGB"), ("JPEG", "CMYK"), ("TIFF", "RGBA"), ("TIFF", "P"), ("TIFF", "I;16")]
)
def test_a_picture_past_pillows_guard_looks_the_same(format, mode, monkeypatch):
    exif, large = Image.Exif(), picture().resize((1280, 960))
    exif[0x0112] = 6
    (large.convert("L") if mode == "I;16" else large).convert(mode).save("large", format, exif=exif)
    expected, content = load_image("large", SIZE), Path("large").read_bytes()
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100_000)
    assert np.abs(load_image("large", SIZE).astype(int) - expected).mean() < 2
    with pytest.raises(ImageError):
        load_image(content[: len(content) // 2], SIZE)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF"])
@pytest.mark.parametrize("damage", [b"XX\0*\0\0\0\x08", b"MM\0*\xff\xff\xff\xff", b"MM\0+\0\0\0\x08"])
def test_broken_exif_does_not_hide_an_intact_picture(format, damage):
    exif, whole = Image.Exif(), io.BytesIO()
    exif[0x010F] = "a camera"
    if format == "HEIF":
        pillow_heif.from_pillow(picture()).save(whole, exif=exif.tobytes())
    else:
        picture().save(whole, format, exif=exif, dpi=(72, 72))
    header = b"MM\0*\0\0\0\x08"
    assert whole.getvalue().count(header) == 1
    Path("broken").write_bytes(whole.getvalue().replace(header, damage))
    assert difference("broken", picture()) < 3


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("pointer", [0x8769, 0x8825, 0xA005])
def test_a_tiff_whose_exif_lies_nowhere_is_still_upright(pointer):
    tags = {0x0112: 3, 0xFDE8: 2**32 - 1}
    picture().rotate(180).save(whole := io.BytesIO(), "TIFF", tiffinfo=tags)
    Path("broken").write_bytes(whole.getvalue().replace(b"\xe8\xfd\x04", struct.pack("<HB", pointer, 4)))
    assert difference("broken", picture()) < 1


@pytest.mark.parametrize("format", ["PNG", "WEBP", "AVIF", "TIFF"])
def test_a_large_xmp_block_costs_neither_the_picture_nor_its_orientation(format):
    xmp, exif = "<x:xmpmeta>" + "<rdf:li>an ancestor</rdf:li>" * 200_000, Image.Exif()
    exif[0x0112] = 3
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", xmp, zip=True)
    if format == "TIFF":
        exif[700] = xmp.encode()
    picture().rotate(180).save("edited", format, xmp=xmp.encode(), pnginfo=text, exif=exif)
    assert difference("edited", picture()) < 3


@seeded
@given(
    size=st.sampled_from([(1, 1), (1, 9000), (9000, 2)])
    | st.tuples(st.integers(1, 300), st.integers(1, 300)),
    level=st.integers(0, 255),
    mode=st.sampled_from(["L", "LA", "RGB", "RGBA"]),
    format=st.sampled_from(["PNG", "TIFF"]),
)
def test_a_flat_picture_of_any_shape_keeps_its_level(size, level, mode, format):
    Image.new("L", size, level).convert(mode).save("flat", format)
    assert np.array_equal(load_image("flat", SIZE), np.full((SIZE, SIZE, 3), level))


@seeded
@given(format=st.sampled_from(["JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF"]), kept=st.floats(0, 0.9))
def test_a_truncated_file_is_an_error_and_never_a_picture(tmp_path, format, kept):
    whole = io.BytesIO()
    picture().save(whole, format)
    (tmp_path / "cut").write_bytes(whole.getvalue()[: int(kept * whole.tell())])
    with pytest.raises(ImageError):
        load_image("cut", SIZE)


def test_unreadable_files_are_named_for_their_cause(tmp_path):
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "logo.svg").write_text("<svg/>")
    picture().save("postscript.jpg", "EPS")
    write_png(tmp_path / "bomb.png", 90_000, 90_000, 1, 0, [b""])
    with open("vast.jpg", "wb") as vast:
        vast.truncate(images.MAX_FILE_BYTES + 1)
    os.mkfifo("pipe.jpg")
    save_wide(np.zeros((4, 4)), "doubles.tif")
    causes = {
        "doubles.tif": "64-bit",
        "empty.jpg": "empty file",
        "logo.svg": "SVG",
        "postscript.jpg": "not an image",
        "bomb.png": "300 megapixels",
        "vast.jpg": "2 GiB",
        "pipe.jpg": "not a regular file",
        "absent.jpg": "No such file",
    }
    for name, cause in causes.items():
        with pytest.raises(ImageError, match=cause):
            load_image(name, SIZE)


def test_folders_deeper_than_python_recurses():
    folders = ["d/" * depth for depth in range(1, 1101)]
    try:
        for folder in folders:
            os.mkdir(folder)
        picture().save(deep := f"{folders[-1]}x.png")
        assert list(find_images("d")) == [deep]
        assert list(Domain(Path("d"), print).class_folders().labels) == [os.path.abspath(deep)]
    finally:
        subprocess.run(["rm", "-rf", "d"], check=True)  # Pytest's own cleaning would recurse.


def test_finding_images_passes_over_litter_and_loops_and_reports_the_rest(tmp_path):
    wanted = ["a/b/deep.PNG", "a/no extension", "a/wrong.txt", "é 猫.png", os.fsdecode(b"\xff.png")]
    litter = ["._x.png", ".DS_Store", "Thumbs.db", "__MACOSX/x.png", ".ipynb_checkpoints/x.png"]
    for name in [*wanted, *litter, ".hidden/x.png"]:
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        picture().save(tmp_path / "in" / name, "PNG")
    (tmp_path / "in/notes.txt").write_text("notes")
    (tmp_path / "in/a/loop").symlink_to(tmp_path / "in")
    (tmp_path / "in/link").symlink_to(tmp_path / "in/a/b")
    (tmp_path / "in/gone.jpg").symlink_to(tmp_path / "nowhere")
    others = []
    found = list(find_images("in", others.append))
    assert found == sorted(f"in/{name}" for name in [*wanted, "link/deep.PNG", "gone.jpg"])
    assert others == ["in/.hidden", "in/notes.txt"]


def with_a_spot(values, heat, radius=8):
    y, x = np.mgrid[:96, :128]
    return values + heat * np.clip(1 - ((y - 70) ** 2 + (x - 100) ** 2) / radius**2, 0, 1)


@pytest.mark.parametrize("radius", [4, 8, 16])
@pytest.mark.parametrize(
    ("dtype", "cold", "span", "heat"),
    [
        (np.uint16, 29_300, 500, 30_000),
        (np.uint16, 7000, 150, 9000),
        (np.float32, 20, 4, 350),
        (np.float32, -15, 9, 600),
    ],
)
def test_a_hot_spot_leaves_the_rest_of_a_thermal_frame_its_contrast(dtype, cold, span, heat, radius):
    shares = scene("L") + np.random.default_rng(0).normal(0, 0.005, (96, 128))
    frame = with_a_spot(cold + span * shares, heat, radius).astype(dtype)
    pixels, plain = (load_image(x, 128)[..., 0] for x in (save_wide(frame), as_8_bits(scene("L"))))
    assert np.ptp(pixels[:64]) > 100
    assert np.corrcoef(pixels[:64].ravel(), plain[:64].ravel())[0, 1] > 0.97
    assert pixels[93, 100] > pixels[:64].max() + 20


def test_a_spot_that_warms_up_changes_the_frame_gradually():
    frames = [
        load_image(Image.fromarray(with_a_spot(290 + 5 * scene("L"), heat).astype(np.float32)), SIZE).astype(
            int
        )
        for heat in np.geomspace(1, 2000, 380)
    ]
    assert np.abs(np.diff(frames, axis=0)).mean(axis=(1, 2, 3)).max() < 5


@pytest.mark.parametrize(("ground", "noise"), [(0, 8), (100, 3)])
def test_bright_things_on_a_dark_ground_stay_so(ground, noise):
    values = np.abs(np.random.default_rng(0).normal(ground, noise, (96, 128)))
    pixels = load_image(save_wide(with_a_spot(values, 3900, 24).astype(np.uint16)), 128)
    assert pixels[:48].mean() < 12 and pixels[93, 100, 0] > 230
