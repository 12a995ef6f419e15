import io
import json
import tarfile

import numpy as np
import pytest
from PIL import Image, ImageColor

from coverset.calibration.scope_check import ScopeCheck
from tests.support.client import detail
from tests.support.data import CLASSES, zipped
from tests.support.slides import (
    SIDE,
    analyse,
    known_tiles,
    leica,
    mosaic,
    pyramid,
    result,
    state_scale,
    submit,
    tile_rows,
)


def encoded(pixels, kind="PNG"):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind)
    return file.getvalue()


def assert_as_if_posted_alone(client, job, zoom=1, corner=(0, 0), **query):
    side, rows = zoom * SIDE, tile_rows(client, job)
    places = {(corner[0] + x * side, corner[1] + y * side): tile for (x, y), tile in known_tiles().items()}
    assert sorted((int(row["minx"]), int(row["miny"])) for row in rows) == sorted(places)
    for row in rows:
        alone = client.predict(places[int(row["minx"]), int(row["miny"])], **query).json()
        assert (int(row["width"]), int(row["height"])) == (side, side)
        assert (row["prediction_set"], row["decision"]) == ("|".join(alone["prediction_set"]), alone["decision"])
        for each in alone["classes"]:
            assert float(row[f"prob_{each['label']}"]) == each["probability"]
            assert float(row[f"p_value_{each['label']}"]) == each["p_value"]


def test_each_tile_gets_the_answer_that_it_gets_alone(client):
    client.calibrate(score="aps")
    pixels, query = mosaic(known_tiles()), {"coverage": "0.6", "allow_empty": "false"}

    assert_as_if_posted_alone(client, analyse(client, pyramid(pixels), **query), **query)
    finer = analyse(client, pyramid(pixels, zoom=4))
    assert_as_if_posted_alone(client, finer, zoom=4)
    assert finer["result"]["layout"]["level"] == 1
    bounded = analyse(client, leica(pixels, 301, 77))
    assert_as_if_posted_alone(client, bounded, corner=(301, 77))
    assert result(client, bounded, "tiles.geojson").json()["features"][0]["geometry"]["coordinates"][0][0] == [0, 0]


def test_flat_images_and_archives_take_the_same_route(calibrated):
    pixels = mosaic(known_tiles())
    # What is transparent is background, whatever colour lies under it.
    clear = np.dstack([pixels, np.full(pixels.shape[:2], 255, np.uint8)])
    clear[:, 2 * SIDE : 3 * SIDE] = (120, 20, 120, 0)
    slide = pyramid(clear, mpp=None, extrasamples=["unassalpha"])
    with tarfile.open(fileobj=(tar := io.BytesIO()), mode="w:gz") as archive:
        (member := tarfile.TarInfo("../case/slide.tif")).size = len(slide)
        archive.addfile(member, io.BytesIO(slide))

    for content in (encoded(clear), encoded(pixels, "TIFF"), tar.getvalue(), zipped({"a/b.tif": slide, "a.txt": "."})):
        assert_as_if_posted_alone(calibrated, analyse(calibrated, content, {"mpp": "1"}))


def test_the_results_agree_with_each_other(calibrated):
    job = analyse(calibrated, pyramid(mosaic(known_tiles())), coverage="0.5")
    summary, rows = job["result"], tile_rows(calibrated, job)
    features = result(calibrated, job, "tiles.geojson").json()["features"]
    thumbnail, mask, overlay, heat_map = (
        Image.open(io.BytesIO(result(calibrated, job, f"{name}.png").content))
        for name in ("thumbnail", "mask", "overlay", "heatmap")
    )
    colours = {(entry["decision"], entry["label"]): ImageColor.getrgb(entry["colour"]) for entry in summary["legend"]}

    assert {"single", "empty"} <= {row["decision"] for row in rows}
    for row, feature in zip(rows, features, strict=True):
        colour = colours[row["decision"], row["prediction_set"] if row["decision"] == "single" else None]
        names = sorted(row["prediction_set"].split("|")) if row["prediction_set"] else ["(empty set)"]
        assert feature["properties"]["classification"] == {"names": names, "color": list(colour)}
        assert feature["properties"]["measurements"]["prob_lymphocyte"] == float(row["prob_lymphocyte"])
        assert overlay.getpixel((int(row["minx"]) + 10, int(row["miny"]))) == (*colour, 175)
    assert thumbnail.size == mask.size == overlay.size == (4 * SIDE, 3 * SIDE) < heat_map.size
    assert (mask.getpixel((20, 20)), mask.getpixel((120, 20)), overlay.getpixel((120, 20))[3]) == (255, 0, 0)
    assert sum(area["area_mm2"] for area in summary["areas"]) == pytest.approx(9 * 0.048**2)
    assert len(set(colours.values())) == len(CLASSES) + 4
    assert "no diagnosis of the slide" in " ".join(summary["notes"])


def test_tiles_that_are_out_of_scope_are_no_finding(calibrated, monkeypatch):
    monkeypatch.setattr(ScopeCheck, "out_of_scope", lambda self, distances: np.ones(len(distances), dtype=bool))
    job = analyse(calibrated, pyramid(mosaic(known_tiles())))
    features = result(calibrated, job, "tiles.geojson").json()["features"]
    overlay = Image.open(io.BytesIO(result(calibrated, job, "overlay.png").content))

    assert {each["decision"] for each in [*tile_rows(calibrated, job), *job["result"]["areas"]]} == {"out_of_scope"}
    assert {feature["properties"]["classification"]["names"][0] for feature in features} == {"(out of scope)"}
    assert {colour[:3] for _, colour in overlay.getcolors() if colour[3]} == {(102, 17, 136), (255, 255, 255)}


def test_what_cannot_be_analysed_says_why(serve):
    client = serve(max_flat_pixels=20_000, max_slide_tiles=1000)
    client.calibrate()
    pixels = mosaic(known_tiles())
    slide = pyramid(pixels)
    cases = [
        (pyramid(pixels, mpp=None), {}, "Give `mpp`"),
        (pyramid(pixels, mpp=353), {}, "claims 353 µm a pixel"),
        (encoded(pixels[:50]), {}, "Give `mpp`"),
        (encoded(pixels), {"mpp": 1}, "COVERSET_MAX_FLAT_PIXELS"),
        (slide, {"mpp": 20}, "under 8 pixels"),
        (pyramid(np.tile(pixels, (2, 2, 1))), {"mpp": 6}, "COVERSET_MAX_SLIDE_TILES"),
        (slide[: len(slide) // 2], {}, "damaged"),
        (
            b"[Virtual Microscope Specimen]\nNoJpegRows=1\nNoJpegColumns=1\nImageFile=../a.jpg\n",
            {},
            "outside its folder",
        ),
        (b"not a slide", {}, "supported format"),
        (zipped({"a.tif": slide, "b.tif": slide}), {}, "one slide at a time"),
    ]

    for content, form, message in cases:
        job = analyse(client, content, form)
        assert message in job["error"]["detail"]
    assert "failed" in detail(client.get(f"/v1/jobs/{job['id']}/tiles.csv"), 409)
    assert "mpp" in detail(submit(client, slide, {"mpp": "nan"}), 422)
    assert "archive" in detail(submit(client, slide, name="case.mrxs"), 422)
    assert "/slides" in detail(client.predict(slide), 422)


def test_a_blank_slide_has_no_tiles(calibrated):
    job = analyse(calibrated, pyramid(np.full((200, 200, 3), 240, np.uint8)))

    assert (tile_rows(calibrated, job), result(calibrated, job, "tiles.geojson").json()["features"]) == ([], [])
    assert "No tissue" in job["result"]["notes"][0]


def test_a_cell_model_refuses_slides(home, client):
    state_scale(home, None)
    client.calibrate()

    assert "--tile-microns" in detail(submit(client, b"slide"), 422)


def test_scanners_files_give_the_same_over_http_and_the_command_line(home, run, client, shared_data):
    formats = shared_data / "formats"
    client.calibrate()
    series = home / "series.zip"
    series.write_bytes(zipped({path.name: path.read_bytes() for path in formats.glob("boxes_*.dcm")}))
    cases = {
        formats / "cmu-1-small-region.svs": None,
        formats / "sm_image.dcm": 2,
        formats / "boxes.tiff": 1,
        series: 6,
    }

    for path, mpp in cases.items():
        job = analyse(client, path.read_bytes(), mpp and {"mpp": mpp})
        code, printed, _ = run("predict", path, "-m", "tiny", "--json", "-o", home, *(["--mpp", mpp] if mpp else []))

        assert (code, json.loads(printed)["result"]) == (0, job["result"])
        # That one shows bare glass.
        assert (job["result"]["tiles"] == 0) == (path.name == "sm_image.dcm")
        assert (home / path.stem / "tiles.csv").read_bytes() == result(client, job, "tiles.csv").content
    code, _, errors = run("predict", formats / "boxes.tiff", "-m", "tiny", "-o", home)
    assert (code, "claims 353 µm a pixel" in errors) == (1, True)
    assert "less than one tile" in run("predict", formats / "boxes_0.dcm", "-m", "tiny", "-o", home)[2]
