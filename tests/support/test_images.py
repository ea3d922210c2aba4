import resource
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from helpers import configure, picture, posts, spawn
from loopback import files_of, images_of
from PIL import Image

import harness
from harness.engines.local.chat_format import pad_thin
from harness.support import images


def halves(mode="RGB"):
    """60 x 30, black on the left and white on the right."""
    image = Image.new("RGB", (60, 30), "white")
    image.paste("black", (0, 0, 30, 30))
    return image.convert(mode)


def oriented(image, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    image.save("meme.jpg", exif=exif, quality=95)


def transparent(mode):
    image = Image.new("RGBA", (60, 30), (0, 0, 0, 0))
    image.paste((0, 0, 0, 255), (0, 0, 30, 30))
    (image.quantize() if mode == "P" else image.convert(mode)).save("meme.jpg", "PNG")


def sixteen_bit():
    Image.fromarray(np.where(np.array(halves("L")), 65535, 1000).astype("uint16")).save("meme.jpg", "PNG")


WRITERS = {
    "rotated": lambda: oriented(halves().rotate(90, expand=True), 6),
    "orientation 0": lambda: oriented(halves(), 0),
    "rgba": lambda: transparent("RGBA"),
    "grey with alpha": lambda: transparent("LA"),
    "palette": lambda: transparent("P"),
    "cmyk": lambda: halves("CMYK").save("meme.jpg", quality=95),
    "16 bits": sixteen_bit,
    "animated": lambda: halves().save("meme.jpg", "GIF", save_all=True, append_images=[Image.new("RGB", (60, 30))]),
    "webp": lambda: halves().save("meme.jpg", "WEBP", lossless=True),
    "png named jpg": lambda: halves().save("meme.jpg", "PNG"),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_servers_and_local_models_see_what_a_viewer_shows(kind, server):
    WRITERS[kind]()
    harness.run("api", posts(1, image=["meme.jpg"]))
    (sent,) = images_of(server.bodies[0]["messages"][0])
    local = images.decode(Path("meme.jpg").read_bytes())
    assert np.array_equal(sent.convert("RGB"), local)
    assert np.abs(np.array(local, int) - np.array(halves(), int)).mean() < 5


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_an_ordinary_file_goes_out_as_its_own_bytes(name, server):
    harness.run("api", posts(1, image=[picture(name, "red")]))
    assert files_of(server.bodies[0]["messages"][0]) == [Path(name).read_bytes()]


def test_every_unusable_image_is_named_before_any_call(server, cli):
    for index in range(4):
        Image.effect_noise((64, 64), 50).save(f"{index}.jpg")
    Path("0.jpg").write_bytes(Path("0.jpg").read_bytes()[:1200])
    Path("1.jpg").write_bytes(b"")
    message = cli("run", "--model", "api", "--dataset", posts(5, image=[f"{i}.jpg" for i in range(5)]), status=2).err
    for words in ("p0: 0.jpg is damaged", "p1: 1.jpg is empty", "p4: 4.jpg is missing", "3 unusable"):
        assert words in message
    assert not server.bodies


@pytest.mark.parametrize("route", ["parent", "absolute", "link"])
def test_a_file_outside_the_dataset_is_sent_only_if_its_folder_is_configured(route, server, folder):
    secret = picture(folder.parent / "private.png", "red")
    Path("link.png").symlink_to(secret)
    table = posts(1, image=[{"parent": "../private.png", "absolute": secret, "link": "link.png"}[route]])
    with pytest.raises(harness.InputError, match="outside the dataset's folder"):
        harness.run("api", table)
    assert harness.run("api", table, inputs="text").requests()["p0"]["image"] is None
    assert not files_of(server.bodies[0]["messages"][0])
    configure("datasets", "mine", path=table, allowed_folders=[folder.parent])
    assert harness.run("api", "mine").complete


def test_input_past_a_limit_is_refused_under_a_memory_cap():
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    for name, side in (("large.png", 9000), ("bomb.png", 60_000)):
        header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
        Path(name).write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(1000))))
    with open("heavy.png", "wb") as file:
        file.truncate(4 << 30)
    table = posts(3, image=["large.png", "bomb.png", "heavy.png"])
    process = spawn(
        "check", "--dataset", table, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (1 << 30,) * 2)
    )
    output, _ = process.communicate(timeout=60)
    assert process.returncode == 2
    assert output.count("64,000,000 pixels") == 2
    assert "p2: heavy.png is larger than the limit of 50 MB" in output


@pytest.mark.parametrize(("size", "budget"), [((30, 700), 16_000), ((10, 3000), 1_003_520), ((3000, 1), 16_000)])
def test_a_thin_image_is_padded_until_qwen_can_resize_it(size, budget):
    padded = pad_thin(Image.new("RGB", size), budget // 28**2)
    assert max(padded.size) / min(padded.size) <= min(200, budget / 28**2)
    assert (np.array(padded) == 0).all(-1).sum() == size[0] * size[1]
