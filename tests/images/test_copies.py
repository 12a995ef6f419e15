import numpy as np
import pytest
from PIL import Image

from coverset.images import LabelledScan, Preprocessing, open_labelled, prepare, read_labelled
from coverset.images.copies import CopyIndex
from coverset.images.signatures import is_plain, signature_of
from tests.images.encoding import file
from tests.support.data import CONFIG, altered, png

SAVINGS = [
    {},
    {"kind": "JPEG", "quality": 50},
    {"kind": "WEBP", "quality": 75},
    {"scale": 2.5},
    {"scale": 0.75, "kind": "JPEG", "quality": 75},
]


def signature(data):
    return prepare(data, CONFIG.preprocessing).signature


def repeats(signatures):
    index, found = CopyIndex(), []
    for number, each in enumerate(signatures):
        if index.has_copy(each):
            found.append(number)
        index.add(each)
    return found


def test_the_stored_formula_stays_as_it_is():
    pixels = (np.arange(30 * 40 * 3).reshape(30, 40, 3) ** 2 // 97 % 256).astype(np.uint8)
    assert signature_of(pixels).diagonal().tolist() == [95, 157, 127, 135, 125, 117, 133, 135, 118, 116, 114, 104]


@pytest.mark.parametrize("saving", SAVINGS, ids=str)
def test_copies_are_found_in_every_orientation(saving):
    index = CopyIndex(np.stack([signature(png(seed, seed % 3)) for seed in range(20)]))
    for turn in [None, *Image.Transpose]:
        found = [index.has_copy(signature(altered(png(seed, seed % 3), turn, **saving))) for seed in range(30)]
        assert found == [True] * 20 + [False] * 10


def test_drawn_images_match_only_their_copies_however_long_ago_they_came():
    originals = [signature(png(seed, kind)) for seed in range(400) for kind in range(3)]
    assert repeats([*originals, originals[0].T, originals[-1][::-1]]) == [1200, 1201]


@pytest.mark.parametrize("look", ["flat", "noisy", "vignetted", "padded", "round field"])
def test_empty_tiles_never_match(look):
    random, (y, x) = np.random.default_rng(0), np.mgrid[:50, :50]
    radius = np.hypot(y - 24.5, x - 24.5)
    lights = {"vignetted": 240 - radius**2 / 20, "padded": 240 * (x < 30), "round field": 240 * (radius < 23)}
    light = lights.get(look, np.full((50, 50), 240))
    noise = random.normal(0, 0 if look == "flat" else 8, (200, 50, 50)) * (light > 0)
    tiles = np.stack([light + noise] * 3, axis=-1).clip(0, 255).astype(np.uint8)
    assert repeats(map(signature_of, tiles)) == []


def test_shading_is_plain_and_a_cell_is_not():
    assert is_plain(np.add.outer(np.arange(12) * 9, np.arange(12) * 7).astype(np.uint8))
    assert not is_plain(signature(png(0)))


@pytest.mark.parametrize("name", ["a/Doe/copy", "a/Roe/copy", "b/Doe/copy"])
def test_an_altered_copy_counts_once_wherever_it_lies(name):
    copy = altered(png(0), Image.Transpose.ROTATE_90, kind="JPEG")
    files = [file("a/Doe/1", png(0)), file("b/Poe/2", png(1)), file(name, copy)]
    scan = LabelledScan(read_labelled(files, classes=["a", "b"]), CONFIG.preprocessing)
    for _ in range(2):
        assert [image.file.name for image, _ in scan] == ["a/Doe/1", "b/Poe/2"]
        assert scan.duplicates == 1


def test_real_tiles_are_distinct_and_their_copies_are_found(shared_data):
    sizing = Preprocessing(96, 96)
    with open_labelled(shared_data / "breast-idc" / "train.zip") as labelled:
        tiles = [image.file.read() for image in labelled.images]
    signatures = np.stack([prepare(tile, sizing).signature for tile in tiles])
    assert repeats(signatures) == []
    index = CopyIndex(signatures)
    copies = [altered(tile, Image.Transpose.TRANSVERSE, kind="JPEG", quality=50) for tile in tiles[::10]]
    assert np.mean([index.has_copy(prepare(copy, sizing).signature) for copy in copies]) > 0.93
