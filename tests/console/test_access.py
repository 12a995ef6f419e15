from playwright.sync_api import expect

from tests.console.pages import card, choose_images, files, go, press
from tests.support.client import detail
from tests.support.data import by_patient, png, zipped


def enter_key(page, token):
    page.get_by_label("Key", exact=True).fill(token)
    page.keyboard.press("Enter")


def test_the_page_is_public_strict_and_hides_no_unknown_path(client):
    client.service.access.create("first", "admin")

    assert "default-src 'none'; script-src 'self';" in client.get("/").headers["content-security-policy"]
    assert client.get("/console/main.js").headers["content-type"].startswith("text/javascript")
    assert "/" not in client.get("/openapi.json").json()["paths"]
    for path in ("/nothing", "/console", "/console/nothing.js", "/console/%2e%2e/__init__.py"):
        assert detail(client.get(path), 404)


def test_a_key_is_asked_for_kept_and_forgotten(calibrated, visit):
    id, token = calibrated.service.access.create("bench", "predict")
    page = visit(calibrated)

    enter_key(page, "wrong")
    expect(page.get_by_role("dialog")).to_contain_text("not accepted")
    enter_key(page, f" {token} ")
    page.locator(".drop").wait_for()
    page.reload()
    go(page, "Calibrations")
    page.get_by_label("Labelled images").set_input_files(files({"cases.zip": zipped(by_patient(1))}))
    press(page, "Calibrate")
    expect(page.get_by_role("alert")).to_contain_text("You are not allowed to do this. This needs a key with the role")

    go(page, "Images")
    calibrated.service.access.revoke(id)
    choose_images(page, {"a.png": png(0), "b.png": png(1)})
    enter_key(page, calibrated.service.access.create("new", "predict")[1])
    expect(card(page, "a.png")).to_contain_text("In the set")
    expect(card(page, "b.png")).to_contain_text("In the set")
    assert page.evaluate("[sessionStorage.length, localStorage.length, document.cookie]") == [1, 0, ""]

    press(page, "Forget key")
    press(page.get_by_role("dialog"), "Cancel")
    expect(page.get_by_role("alert")).to_contain_text("A key is needed")
    expect(page.get_by_role("article")).to_have_count(0)
    assert page.evaluate("sessionStorage.length") == 0


def test_models_that_cannot_answer_say_so(client, home, visit):
    (home / "models" / "torn").mkdir()
    (home / "models" / "torn" / "config.json").write_text("{")
    page = visit(client)

    expect(page.locator("#banner")).to_contain_text("not calibrated")
    choose_images(page, {"cell.png": png(0)})
    expect(card(page, "cell.png")).to_contain_text("has no calibration")
    go(page, "Slides")
    expect(page.get_by_text("does not read whole slides")).to_be_visible()
    page.get_by_label("Model").select_option("torn")
    expect(page.locator("#banner")).to_contain_text("This model is damaged")
