import json
import shutil
from pathlib import Path

import pytest

from coverset.errors import FaultyRows, InvalidInput
from coverset.images import File, Limits, Preprocessing, decode, open_labelled
from tests.support.client import detail
from tests.support.data import CLASSES
from tests.support.slides import TILE_MICRONS, geojson, known_tiles, leica, mosaic, pyramid, region

COLUMNS = geojson(region("Neutrophil", 0, 0, 1, 3), region("lymphocyte", 1, 0, 3, 3), region("eosinophil", 3, 0, 4, 3))


def annotated(patients=3):
    files = {"patients.csv": "Slide;Patient\n" + "".join(f"s{n};00{n}\n" for n in range(patients))}
    for n in range(patients):
        files |= {f"scans/s{n}.tif": pyramid(mosaic(known_tiles(20 * n))), f"regions/s{n}.geojson": COLUMNS}
    return files


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def open_slides(files, classes=CLASSES, microns=TILE_MICRONS):
    contents = {name: content.encode() if isinstance(content, str) else content for name, content in files.items()}
    listed = [File(name, len(content), lambda content=content: content) for name, content in contents.items()]
    return open_labelled(listed, None, classes, microns, preprocessing=Preprocessing(32, 32))


def test_slides_calibrate_as_their_tiles_do(run, client, home):
    tiles = {
        f"{CLASSES[min(column, 2)]}/00{n}/{column}-{row}.png": tile
        for n in range(3)
        for (column, row), tile in known_tiles(20 * n).items()
    }
    write(home / "data", annotated())

    expected, from_slides = (client.calibrate(files, coverage="0.7") for files in (tiles, annotated()))
    from_folder = json.loads(run("calibrate", home / "data", "-m", "tiny", "--coverage", "0.7", "--json")[1])

    assert from_slides["classes"] == from_folder["classes"] == expected["classes"]
    assert (from_slides["images"], from_slides["patients"]) == (27, 3)
    assert run("evaluate", home / "data", "-m", "tiny", "--splits", "2")[0] == 0


def test_a_tile_takes_the_class_over_most_of_it():
    regions = geojson(
        region("stroma", 0, 0, 4, 2.5),
        region("tumour", 0, 0, 1.6, 1),
        region("tumour", 0, 1, 0.5, 2),
        region("Ignore*", 3, 0, 4, 1),
        region(None, 0, 0, 1, 1),
        region("tumour", 3, 2, 4, 3, kind="detection"),
    )
    files = {"a.scn": leica(mosaic(known_tiles()), 100, 200), "a.geojson": regions, "a.csv": "slide,patient\na.scn,NA"}

    with open_slides(files, classes=None) as labelled:
        labels = {image.file.name: labelled.classes[image.label] for image in labelled.images}
        assert decode(labelled.images[0].file.read()).tobytes() == decode(known_tiles()[0, 0]).tobytes()

    assert labels == {
        "a.scn#100,200": "tumour",
        "a.scn#148,200": "tumour",
        "a.scn#148,248": "stroma",
        "a.scn#244,248": "stroma",
    }
    assert "4 more touch a region" in labelled.notes[0]
    assert "2 object(s)" in labelled.notes[1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"regions/s1.geojson": "{"}, "not valid GeoJSON"),
        ({"regions/s1.geojson": geojson(region("stroma", 0, 0, 1, 1))}, "not one of the model's classes"),
        ({"regions/s1.geojson": geojson(region("lymphocyte", 9, 9, 10, 10))}, "outside the slide"),
        ({"regions/s1.geojson": geojson()}, "No tile of tissue"),
        ({"scans/s1.tif": pyramid(mosaic(known_tiles()), mpp=None)}, "doesn't state its scale"),
        ({"patients.csv": "slide,patient\ns0,a\ns1,"}, "patient is missing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_slide_fails_the_whole_and_is_listed(change, message):
    with pytest.raises(FaultyRows, match=message) as raised, open_slides(annotated(2) | change):
        pass

    assert [fault.row for fault in raised.value.faults] == [3]


def test_slides_need_a_scale():
    with pytest.raises(InvalidInput, match="--tile-microns"), open_slides(annotated(1), microns=None):
        pass


@pytest.mark.parametrize("packing", ["zip", "tar", "gztar"])
def test_slides_larger_than_any_image_are_unpacked(tmp_path, tmp_path_factory, packing):
    folder = write(tmp_path_factory.mktemp("slides"), annotated(1))
    archive = Path(shutil.make_archive(tmp_path / "slides", packing, folder))

    with open_labelled(archive, None, None, TILE_MICRONS, Limits(image_bytes=20_000), scratch=tmp_path) as labelled:
        assert len(labelled.images) == 9
    assert list(tmp_path.iterdir()) == [archive]


def test_the_route_checks_the_table_at_once_and_the_slides_in_the_job(client):
    files = annotated(2)

    assert "no row of the table" in detail(client.submit(files | {"regions/s7.geojson": COLUMNS}), 422)
    [fault] = client.run_job(files | {"scans/s1.tif": b"damaged"})["error"]["faults"]
    assert (fault["file"], fault["row"]) == ("scans/s1.tif", 3)
