from pathlib import Path

import numpy as np

from coverset.images import control_files, decode, draw
from coverset.images.decoding import image_format
from tests.images.encoding import error, pixels


def test_a_drawing_depends_only_on_its_arguments():
    drawings = [draw(seed, kind, 32).tobytes() for seed, kind in [(1, 0), (1, 0), (2, 0), (1, 1)]]
    assert drawings[0] == drawings[1]
    assert len(set(drawings)) == 3


def test_kinds_can_be_told_apart():
    centres = np.array(
        [[np.asarray(draw(seed, kind, 16))[4:12, 4:12].mean((0, 1)) for seed in range(4)] for kind in range(6)]
    )
    distances = np.linalg.norm(centres[:, :, None] - centres.mean(1), axis=-1)
    assert (distances.argmin(-1) == np.arange(6)[:, None]).mean() > 0.9


def test_control_files_are_small_and_varied():
    files = control_files().values()
    assert sum(map(len, files)) < 120_000
    assert set(map(image_format, files)) == {"JPEG", "PNG", "TIFF", "WebP", "JPEG 2000", "DICOM"}
    widths = [decode(data).width for data in files]
    assert min(widths) < 128 < max(widths)


def test_the_example_is_the_first_drawing():
    example = Path(__file__).parents[2] / "examples" / "synthetic-cell.png"
    assert error(pixels(example.read_bytes()), np.asarray(draw(0))) < 1
