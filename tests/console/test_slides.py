import pytest
from playwright.sync_api import expect

from tests.console.pages import TABLET, downloaded, files, fits_across, go, press
from tests.support.slides import analyse, known_tiles, mosaic, pyramid, result, state_scale


@pytest.fixture
def home(home):
    state_scale(home)
    return home


def upload(page, slide):
    page.get_by_label("Slide file").set_input_files(files({"case.tif": slide}))
    press(page, "Analyse")


def test_a_slide_from_upload_to_map_and_downloads(calibrated, visit):
    page, slide = visit(calibrated, "slides"), pyramid(mosaic(known_tiles()), mpp=None)

    upload(page, slide)
    expect(page.get_by_role("alert")).to_contain_text("mpp")
    page.get_by_label("Microns per pixel").fill("1")
    page.get_by_label("Patient", exact=True).fill("P-7")
    upload(page, slide)

    expect(page.get_by_text("9 tiles, 0.0207 mm²")).to_be_visible()
    expect(page.get_by_role("heading", name="case.tif · Patient P-7")).to_be_visible()
    expect(page.get_by_text("Only lymphocyte")).to_be_visible()
    job = calibrated.get("/v1/jobs").json()[0]
    assert downloaded(page, "Tiles (CSV)") == result(calibrated, job, "tiles.csv").content

    frame, stage, zoom = page.get_by_role("application"), page.locator(".stage"), page.locator("output")
    frame.press("+")
    expect(zoom).to_have_text("1.5×")  # noqa: RUF001
    start = stage.bounding_box()["x"]
    frame.press("ArrowRight")
    assert (nudged := stage.bounding_box()["x"]) < start
    frame.drag_to(frame, source_position={"x": 100, "y": 100}, target_position={"x": 150, "y": 100})
    assert stage.bounding_box()["x"] == pytest.approx(nudged + 50, abs=1)
    page.mouse.wheel(0, -400)
    expect(zoom).to_contain_text("4.1")
    page.get_by_label("Opacity").fill("30")
    expect(page.get_by_alt_text("answer")).to_have_css("opacity", "0.3")

    calibrated.delete(f"/v1/jobs/{job['id']}/results")
    page.reload()
    page.get_by_role("button", name="Open").first.click()
    expect(page.get_by_role("alert")).to_contain_text("have been deleted")


def test_on_a_tablet_two_fingers_zoom_and_every_view_fits(calibrated, visit):
    analyse(calibrated, pyramid(mosaic(known_tiles())))
    calibrated.predict()
    page = visit(calibrated, "slides", **TABLET)

    page.get_by_role("button", name="Open").tap()
    frame, fingers = page.get_by_role("application"), page.context.new_cdp_session(page)
    frame.scroll_into_view_if_needed()
    y = frame.bounding_box()["y"] + 100
    for kind, spread in [("touchStart", 40), ("touchMove", 80), ("touchMove", 120)]:
        points = [{"x": 380 + side * spread, "y": y} for side in (-1, 1)]
        fingers.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    fingers.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    expect(page.locator("output")).to_have_text("3×")  # noqa: RUF001
    landmarks = {"Slides": "Legend", "Images": "drop them", "Calibrations": "Active", "Monitoring": "by day"}
    for view, text in (landmarks | {"Record": "newest first"}).items():
        go(page, view)
        expect(page.get_by_text(text).first).to_be_visible()
        assert fits_across(page), view
