"""Images of more than eight bits are scaled by one range, which the model keeps."""

import json
import struct
import zlib

import numpy as np
import pytest
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from sparselight import Predictor
from sparselight.cli import main
from sparselight.datamodules import DataError, Images

LEVELS = [250, 240, 60, 230, 120, 200]  # the third is a dark image


def picture(number):
    pixels = np.zeros((8, 8), np.uint8)
    pixels[1:7, 1 + number] = LEVELS[number]
    return pixels.T if number % 2 else pixels


def save_colour_png(path, values):
    """Pillow writes no colour of 16 bits."""
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in np.dstack([values] * 3))
    chunks = [b"IHDR" + struct.pack(">2I5B", 8, 8, 16, 2, 0, 0, 0), b"IDAT" + zlib.compress(rows)]
    framed = (
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in [*chunks, b"IEND"]
    )
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


WAYS = {
    "bytes.png": lambda pixels: pixels,
    "10_bits.png": lambda pixels: pixels.astype(np.uint16) * 4,
    "12_bits.png": lambda pixels: pixels.astype(np.uint16) * 16,
    "16_bits.png": lambda pixels: pixels.astype(np.uint16) * 257,
    "12_bits_of_colour.png": lambda pixels: pixels.astype(np.uint16) * 16,
    "20_bits.tif": lambda pixels: pixels.astype(np.int32) * 4096,
    "fractions.tif": lambda pixels: pixels / np.float32(255),
    "floats.tif": lambda pixels: pixels.astype(np.float32),
    "no_data.tif": lambda pixels: np.where(pixels, pixels / np.float32(255), np.float32(-9999)),
    "gaps.tif": lambda pixels: np.where(pixels, pixels / np.float32(255), np.float32("nan")),
}


def folder_of(root, way, convert=None):
    for number in range(len(LEVELS)):
        path = root / way / "ab"[number % 2] / f"{number}_{way}"
        path.parent.mkdir(parents=True, exist_ok=True)
        values = (convert or WAYS[way])(picture(number))
        save_colour_png(path, values) if "colour" in way else Image.fromarray(values).save(path)
    return root / way


def bytes_of(image):
    return (image[0].numpy() * 255).round().tolist()


def read(predictor, source):
    data = predictor.data
    is_array = isinstance(source, np.ndarray)
    given = data.input_from_points(source, {}) if is_array else data.input_from_file(source)
    return bytes_of(given.samples[0][0])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    root = tmp_path_factory.mktemp("deep")
    words = ["data=images", f"data.path={folder_of(root, '12_bits.png')}", "network.width=4"]
    words += ["network.depth=1", "trainer.max_epochs=1", "trainer.accelerator=cpu"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PL_GLOBAL_SEED", "0")
        assert main(["train", *words, "data.val_fraction=0.3", f"hydra.run.dir={root}/run"]) == 0
    return root / "run" / "model.safetensors"


@pytest.mark.parametrize("way", WAYS)
def test_a_picture_is_the_same_at_any_depth(tmp_path, way):
    data = Images(folder_of(tmp_path, way), val_fraction=0, test_fraction=0)
    found = [bytes_of(image) for image, _ in data.splits.train]
    assert sorted(found) == sorted(picture(number).tolist() for number in range(len(LEVELS)))


def test_prediction_scales_a_dark_image_as_training_did(tmp_path, model):
    predictor, dark = Predictor(model), picture(2)
    assert read(predictor, folder_of(tmp_path, "12_bits.png") / "a/2_12_bits.png") == dark.tolist()
    assert read(predictor, WAYS["12_bits.png"](dark)) == read(predictor, dark) == dark.tolist()
    with pytest.raises(DataError, match="0 to 4095 is expected; .*data.pixel_range"):
        predictor(folder_of(tmp_path, "16_bits.png") / "a/0_16_bits.png")


def test_a_model_that_records_no_range_keeps_the_full_one(tmp_path, model):
    with safe_open(model, "pt") as file:
        metadata = file.metadata()
    ((key, text),) = ((key, text) for key, text in metadata.items() if '"threshold"' in text)
    described = json.loads(text)
    described.get("encoding", described)["settings"].pop("pixel_range", None)
    save_file(
        load_file(model), tmp_path / "old.safetensors", metadata | {key: json.dumps(described)}
    )
    predictor = Predictor(tmp_path / "old.safetensors")
    for way, divisor in {"12_bits.png": 16, "16_bits.png": 1, "floats.tif": 1}.items():
        path = folder_of(tmp_path, way) / f"a/0_{way}"
        assert read(predictor, path) == (picture(0) // divisor).tolist()


def test_images_without_a_site_are_an_error(tmp_path):
    masks = folder_of(tmp_path, "masks.png", lambda pixels: np.minimum(pixels, 1))
    with pytest.raises(DataError, match="6 of the 6 .* have no site.*data.threshold"):
        Images(masks).load()
    assert Images(masks, threshold=0).classes == ["a", "b"]


def test_one_saturated_image_does_not_blank_the_others(tmp_path):
    folder = folder_of(tmp_path, "12_bits.png")
    hot = WAYS["12_bits.png"](picture(0))
    hot[0, 0] = 65_535
    Image.fromarray(hot).save(folder / "a/hot.png")
    with pytest.raises(DataError, match="6 of the 7 .* have no site.*data.pixel_range"):
        Images(folder).load()
    data = Images(folder, pixel_range=[0, 4095], val_fraction=0, test_fraction=0)
    assert picture(2).tolist() in [bytes_of(image) for image, _ in data.splits.train]
