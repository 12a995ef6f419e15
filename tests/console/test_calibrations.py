from playwright.sync_api import expect

from tests.console.pages import card, choose_images, files, go, press
from tests.support.data import by_image, by_patient, png, zipped
from tests.support.gate import held_engine


def upload(page, images):
    page.get_by_label("Labelled images").set_input_files(files({"cases.zip": zipped(images)}))
    press(page, "Calibrate")


def active(client):
    return client.get(client.model).json()["calibration"]


def test_from_the_reference_calibration_to_the_labs_own_and_back(run, client, home, visit):
    (archive := home / "reference.zip").write_bytes(zipped(by_patient(4)))
    run("calibrate", archive, "-m", "tiny", "--reference")
    page = visit(client, "calibrations")
    expect(page.locator("#banner")).to_contain_text("runs on its reference calibration")

    page.get_by_label("Coverage (%)").fill("90")
    page.get_by_text("Coverage for each diagnosis").click()
    page.get_by_label("lymphocyte (%)").fill("92.3")
    upload(page, by_patient())

    expect(page.get_by_text("was made and activated")).to_be_visible()
    expect(page.locator("#banner")).to_have_text("")
    own = active(client)
    assert [each["guarantee"]["coverage"] for each in own["classes"]] == [0.9, 0.923, 0.9]

    press(card(page, own["id"][:8]), "Read report")
    expect(page.frame_locator("iframe[sandbox='']").get_by_role("heading", level=1)).to_contain_text(own["id"])
    press(page, "Close")

    press(card(page, "Reference calibration"), "Roll back")
    press(page.get_by_role("dialog"), "Cancel")
    assert active(client)["id"] == own["id"]
    press(card(page, "Reference calibration"), "Roll back")
    press(page.get_by_role("dialog"), "Roll back")
    expect(page.locator("#banner")).to_contain_text("runs on its reference calibration")
    assert active(client)["source"] == "reference"


def test_refusals_faulty_rows_and_a_weaker_calibration(calibrated, visit):
    page = visit(calibrated, "calibrations")

    upload(page, by_image(3))
    expect(page.get_by_role("alert")).to_contain_text("no patient ids")

    upload(page, by_patient(2) | {"neutrophil/p/<b>torn.png": b"torn"})
    expect(page.get_by_role("rowheader", name="neutrophil/p/<b>torn.png")).to_be_visible()

    images = {name.replace("/", "-"): image for name, image in by_image(3).items()}
    table = "file,label\n" + "".join(f"{name},{name.split('-')[0]}\n" for name in images)
    page.get_by_label("Labelled images").set_input_files(files(images))
    page.get_by_label("Table of labels").set_input_files(files({"labels.csv": table.encode()}))
    page.get_by_label("Count once").select_option("image")
    press(page, "Calibrate")
    expect(page.get_by_role("article").first).to_contain_text("Held back. It is by image")
    assert active(calibrated)["unit"] == "patient"

    press(page, "Activate")
    press(page.get_by_role("dialog"), "Activate")
    expect(page.get_by_text("Answers now come from")).to_be_focused()
    assert active(calibrated)["unit"] == "image"


def test_a_job_is_found_again_after_a_reload_and_can_be_cancelled(calibrated, visit):
    calibrated.predict()  # Binds the calibration, which the page would otherwise wait on the held engine for.
    page = visit(calibrated, "calibrations")

    with held_engine(calibrated):
        upload(page, by_patient(3))
        expect(page.get_by_text("Working…")).to_be_visible()
        page.reload()
        expect(page.get_by_role("progressbar")).to_be_visible()
        press(page, "Cancel")
        expect(page.get_by_text("Cancelled.")).to_be_visible()

    assert calibrated.get("/v1/jobs").json()[0]["status"] == "cancelled"


def test_an_upload_can_be_stopped(client, visit):
    page = visit(client, "calibrations")
    page.get_by_text("There are none yet").wait_for()
    slow = {"offline": False, "latency": 0, "downloadThroughput": -1, "uploadThroughput": 10_000}
    page.context.new_cdp_session(page).send("Network.emulateNetworkConditions", slow)

    upload(page, by_patient())
    expect(page.get_by_text("Uploading…")).to_be_visible()
    expect(page.get_by_role("progressbar")).not_to_have_attribute("value", "0")
    press(page, "Cancel")

    expect(page.get_by_text("The upload was stopped.")).to_be_visible()
    assert client.get("/v1/jobs").json() == []


def test_a_shortfall_its_advice_and_ignoring_the_class(client, visit):
    images = {name: image for name, image in by_patient().items() if "eosinophil" not in name or "-3/" in name}
    page = visit(client, "calibrations")

    upload(page, images)
    expect(page.get_by_text("eosinophil has 1 patient(s), and needs 18 more")).to_be_visible()
    expect(page.get_by_text("ignore=eosinophil")).to_be_visible()

    page.get_by_text("Rare or absent diagnoses").click()
    page.get_by_label("Ignore", exact=True).fill("eosinophil\n")
    upload(page, images)
    expect(page.get_by_text("Ignored: never in a set")).to_be_visible()

    go(page, "Images")
    choose_images(page, {"rare.png": png(3, 2)})
    expect(card(page, "rare.png")).to_contain_text("The likeliest is eosinophil, which is ignored")
    expect(page.get_by_role("row", name="eosinophil")).to_contain_text("Ignored")
