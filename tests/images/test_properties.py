"""Whatever the bytes, a reader gives a result or one of Coverset's errors; and what is written is read back."""

import csv
import io
from contextlib import suppress

import imagecodecs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from coverset.errors import InvalidInput, TooLarge, UnreadableImage
from coverset.images import Limits, decode, open_files, read_labelled, read_table
from tests.images.encoding import RGB, dicom, file, images, pixels, save, tiff
from tests.images.test_archives import MEMBERS, PACKERS
from tests.images.test_decoding import FORMATS
from tests.images.test_tables import SAVED_AS

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)
LIMITS = Limits(image_bytes=10**6, pixels=10**5, unpacked_bytes=10**6, table_bytes=10**6)
IMAGES = [encode() for encode in FORMATS.values()] + [imagecodecs.png_encode(RGB.astype(np.uint16) * 16)]
ARCHIVES = [pack(MEMBERS) for pack in PACKERS.values()]
TABLES = [file("", data).read() for data in SAVED_AS.values()]


@st.composite
def damaged(draw, originals):
    """Overwrite a few bytes, often in the header, and perhaps cut off the end."""
    data = bytearray(originals[draw(st.integers(0, len(originals) - 1))])
    for _ in range(draw(st.integers(1, 4))):
        start = draw(st.integers(0, 600) | st.integers(0, len(data))) % len(data)
        patch = draw(st.binary(min_size=1, max_size=4))
        data[start : start + len(patch)] = patch
    return bytes(data[: draw(st.none() | st.integers(0, len(data)))])


@pytest.fixture(scope="module")
def upload(tmp_path_factory):
    return tmp_path_factory.mktemp("archives") / "upload"


@settings(seeded, max_examples=600)
@given(damaged(IMAGES), st.sampled_from(["stored", "srgb"]))
def test_a_damaged_image_is_decoded_or_refused(data, colour):
    with suppress(UnreadableImage, TooLarge):
        image = decode(data, colour, LIMITS)
        assert image.mode == "RGB"
        assert 0 < len(image.tobytes()) <= 3 * LIMITS.pixels


@settings(seeded, max_examples=40)
@given(arrays(np.uint8, st.tuples(st.integers(1, 9), st.integers(1, 9), st.just(3))))
def test_any_pixels_survive_any_lossless_format(samples):
    files = [save(samples, kind, lossless=True) for kind in ("PNG", "TIFF", "BMP", "WEBP", "JPEG2000")]
    for data in (*files, dicom(samples, "RGB"), tiff(samples / np.float32(255), photometric="rgb")):
        assert np.array_equal(pixels(data), samples)


@seeded
@given(arrays(np.uint16, (1, 12), unique=True))
def test_sixteen_bits_keep_their_order_of_brightness(samples):
    narrow = pixels(imagecodecs.png_encode(np.sort(samples)))[0, :, 0].astype(int)
    assert (np.diff(narrow) >= 0).all()
    assert narrow[-1] >= samples.max() >> 8


@settings(seeded, max_examples=300)
@given(damaged(ARCHIVES))
def test_a_damaged_archive_is_read_or_refused(upload, data):
    upload.write_bytes(data)
    with suppress(InvalidInput, TooLarge), open_files(upload, LIMITS) as files:
        for member in files:
            assert len(member.read()) <= member.size


@settings(seeded, max_examples=60)
@given(
    st.dictionaries(st.text("aé7 -", min_size=1, max_size=120), st.binary(), min_size=1), st.sampled_from(list(PACKERS))
)
def test_any_members_survive_any_archive(upload, members, kind):
    upload.write_bytes(PACKERS[kind](members))
    with open_files(upload) as files:
        assert [(member.name, member.read()) for member in files] == list(members.items())


@seeded
@given(damaged(TABLES))
def test_a_damaged_table_labels_every_image_or_is_refused(data):
    files = images("a.png", "b.png")
    with suppress(InvalidInput, TooLarge):
        labelled = read_labelled(files, file("labels", data), limits=LIMITS)
        assert {image.file for image in labelled.images} == set(files)


@seeded
@given(
    st.lists(st.tuples(*[st.text('a07é,;"\n .').map(lambda text: f"x{text}x")] * 3), max_size=6),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_cells_survive_any_dialect(rows, delimiter, encoding):
    rows = [("file", "label", "patient"), *rows]
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(rows)
    assert [row.cells for row in read_table(file("", text.getvalue().encode(encoding)))] == rows


@seeded
@given(
    st.lists(st.lists(st.sampled_from(["a", "B", "p1", "train", "..", " "]), max_size=4), min_size=1, max_size=5),
    st.sampled_from([None, ["a", "b"]]),
)
def test_any_folders_label_every_image_by_one_of_them_or_are_refused(paths, classes):
    files = images(*("/".join([*path, f"{number}.png"]) for number, path in enumerate(paths)))
    with suppress(InvalidInput):
        labelled = read_labelled(files, classes=classes)
        for image, path in zip(labelled.images, paths, strict=True):
            assert labelled.classes[image.label].lower() in map(str.lower, path)
            assert image.patient is None or image.patient in path
