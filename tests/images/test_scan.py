import itertools
import threading

import pytest

from coverset.errors import FaultyRows
from coverset.images import LabelledScan, Limits, Preprocessing, parallel_map, read_labelled
from tests.images.encoding import RGB, file, images, pixels, save, swatch


def scan(files, **options):
    return LabelledScan(read_labelled(files), Preprocessing(8, 6), **options)


def test_images_come_in_order_with_their_pixels():
    progress = []
    results = list(scan(images(*(f"a/{n}" for n in range(30))), on_progress=lambda *step: progress.append(step)))
    assert [(image.file.name, prepared.pixels[7, 5, 0]) for image, prepared in results] == [
        (f"a/{n}", n) for n in range(30)
    ]
    assert progress == [(n + 1, 30) for n in range(30)]


def test_the_same_pixels_count_once_whatever_the_format():
    found = scan([*images("a/1", "b/2"), file("a/copy", save(pixels(swatch(0)), "BMP"))])
    for _ in range(2):
        assert [image.file.name for image, _ in found] == ["a/1", "b/2"]
        assert found.duplicates == 1


@pytest.mark.parametrize(("copy", "cause"), [("b/Doe/copy", "two labels"), ("a/Roe/copy", "two patients")])
def test_a_copy_that_disagrees_lists_both(copy, cause):
    with pytest.raises(FaultyRows, match=rf"{cause} \(2\)") as caught:
        list(scan([*images("a/Doe/1", "b/Poe/2", "b/Moe/3"), file(copy, swatch(0))]))
    assert [fault.file for fault in caught.value.faults] == ["a/Doe/1", copy]
    assert not any("oe" in fault.problem for fault in caught.value.faults)


def test_after_a_fault_nothing_is_yielded_but_everything_is_checked():
    files = [*images("good", "later", "trained"), file("cut", swatch(9)[:45]), file("large", save(RGB, "PNG"))]
    files.append(file("labels.csv", "file,label\ngood,a\ncut,a\nlater,a\ntrained,a\nlarge,a"))
    found = scan(files, limits=Limits(pixels=99), refuse=lambda image, _: "Trained on." if image.row == 5 else None)
    yielded = []
    with pytest.raises(FaultyRows, match=r"truncated.*Trained on \(1\).*pixels") as caught:
        yielded.extend(image.file.name for image, _ in found)
    assert yielded == ["good"]
    assert [(fault.file, fault.row) for fault in caught.value.faults] == [("cut", 3), ("trained", 5), ("large", 6)]


def test_progress_can_cancel_and_leaves_no_thread():
    def cancel(done, total):
        raise InterruptedError

    before = set(threading.enumerate())
    with pytest.raises(InterruptedError):
        list(scan(images(*(f"a/{n}" for n in range(30))), on_progress=cancel))
    assert set(threading.enumerate()) <= before


def test_map_ahead_stays_a_bounded_way_ahead():
    source = itertools.count()
    results = parallel_map(str, source, workers=2)
    assert list(itertools.islice(results, 3)) == ["0", "1", "2"]
    results.close()
    assert next(source) <= 3 + 4


def test_map_ahead_raises_in_order():
    results = parallel_map(lambda number: 1 / number, [1, 0, 2], workers=2)
    assert next(results) == 1
    with pytest.raises(ZeroDivisionError):
        next(results)
