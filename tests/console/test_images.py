import io
import json
import shutil

from PIL import Image
from playwright.sync_api import expect

from tests.console.pages import card, choose_images, files, go, press, tab_to
from tests.support.cases import adapt
from tests.support.client import wait_until
from tests.support.data import CLASSES, by_patient, changed, png
from tests.support.gate import held_engine

DROP = """(zone, bytes) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], "dropped.png"));
    zone.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true}));
}"""


def first_with(client, decision):
    images = {str(seed): png(seed, seed % 3) for seed in range(500, 530)}
    results = client.batch(images).json()["results"]
    found = next(each for each in results if each["prediction"]["decision"] == decision)
    return images[found["filename"]], found["prediction"]


def test_each_image_gets_its_own_answer_or_error(tuned, client, visit):
    client.calibrate(coverage="0.7")
    (single, answer), (empty, _) = first_with(client, "single"), first_with(client, "empty")
    Image.open(io.BytesIO(single)).save(tiff := io.BytesIO(), "TIFF")
    blank = changed(single, lambda pixels: pixels * 0 + 245)
    page = visit(client)

    choose_images(page, {"a.tif": tiff.getvalue(), "b.png": b"broken", "c.png": empty, "d.png": blank})

    expect(page.get_by_text("4 images: 1 single, 1 empty, 1 out of scope, 1 without an answer")).to_be_visible()
    expect(card(page, "a.tif").get_by_role("heading")).to_have_text(answer["prediction_set"])
    expect(card(page, "a.tif")).to_contain_text("No preview")
    [found] = [each for each in answer["classes"] if each["in_set"]]
    cells = card(page, "a.tif").get_by_role("row", name=found["label"]).get_by_role("cell").all_inner_texts()
    assert abs(float(cells[0].strip("%\n")) - 100 * found["probability"]) < 0.051
    assert abs(float(cells[1].strip("%")) - 100 * found["threshold"]) < 0.051
    expect(card(page, "b.png").get_by_role("alert")).to_have_text(client.predict(b"broken").json()["detail"])
    expect(card(page, "c.png")).to_contain_text("No diagnosis fits")
    expect(card(page, "d.png")).to_contain_text("don't rely on its set")
    page.locator(".drop").evaluate(DROP, list(single))
    expect(card(page, "dropped.png")).to_contain_text("only this one fits")


def test_forced_labels_cannot_be_ruled_out_and_other_scores_show_p_values(client, visit):
    client.calibrate(by_patient(3))
    page = visit(client)

    choose_images(page, {"forced.png": png(500)})

    expect(card(page, "forced.png").get_by_role("heading")).to_have_text("No diagnosis can be ruled out")
    expect(card(page, "forced.png").get_by_text("Can\u2019t be ruled out")).to_have_count(3)

    client.calibrate(score="aps", coverage=["0.9", "eosinophil:0.99"], activate="true")
    choose_images(page, {"aps.png": first_with(client, "ambiguous")[0]})

    expect(card(page, "aps.png").get_by_role("heading")).to_contain_text(", with eosinophil not ruled out")
    expect(card(page, "aps.png").get_by_role("columnheader")).to_contain_text(["P-value", "Must exceed"])
    expect(card(page, "aps.png").get_by_role("row", name="neutrophil")).to_contain_text("10.0")


def test_late_answers_stay_with_their_patient_and_model_and_few_are_in_flight(calibrated, home, visit):
    shutil.copytree(home / "models" / "tiny", home / "models" / "twin")
    page, sent = visit(calibrated), []
    page.locator(".drop").wait_for()
    page.on("request", lambda request: request.method == "POST" and sent.append(request))

    with held_engine(calibrated):
        page.get_by_label("Patient", exact=True).fill("first")
        choose_images(page, {f"{seed}.png": png(seed) for seed in range(500, 509)})
        wait_until(lambda: calibrated.service.admission.images.taken == 4)
        page.get_by_label("Patient", exact=True).fill("second")
        page.get_by_label("Model").select_option("twin")
        expect(page.locator("#banner")).to_contain_text("not calibrated")
        assert len(sent) == 4

    wait_until(lambda: len(calibrated.get("/v1/predictions?patient=first&model=tiny").json()["results"]) == 9)
    expect(page.get_by_role("article")).to_have_count(0)
    page.get_by_label("Model").select_option("tiny")
    expect(page.get_by_role("region", name="Patient first").get_by_text("Model tiny")).to_have_count(9)


def test_hostile_names_stay_text(home, serve, visit):
    hostile, path = "<img src=x onerror=alert(1)>", home / "models" / "tiny" / "config.json"
    path.write_text(path.read_text().replace(json.dumps(CLASSES[0]), json.dumps(hostile)))
    client = serve()
    client.calibrate({name.replace(CLASSES[0], hostile): image for name, image in by_patient().items()})
    page = visit(client)

    page.get_by_label("Patient", exact=True).fill(hostile)
    choose_images(page, {f"{hostile}.png": png(0)})

    expect(page.locator("figcaption")).to_have_text(f"{hostile}.png")
    expect(page.get_by_role("heading", name=f"Patient {hostile}")).to_be_visible()
    for view in ("Images", "Calibrations", "Monitoring", "Record"):
        go(page, view)
        expect(page.get_by_role("heading", level=1)).to_have_text(view)
        expect(page.locator("tbody th").first).to_have_text(hostile)
        expect(page.locator("img[src=x]")).to_have_count(0)


def test_an_image_and_its_outcome_by_keyboard_alone(calibrated, visit):
    page = visit(calibrated)

    tab_to(page, page.get_by_label("Accession number"))
    page.keyboard.type("S-1")
    with page.expect_file_chooser() as chooser:
        tab_to(page, page.get_by_role("button", name="Choose images"))
        page.keyboard.press("Enter")
    chooser.value.set_files(files({"cell.png": png(500)}))
    tab_to(page, page.get_by_text("Enter the final diagnosis"))
    for key in ("Enter", "Tab", "l", "Tab", "Space", "Tab", "Enter"):
        page.keyboard.press(key)

    expect(page.get_by_text("Recorded: lymphocyte, picked at random")).to_be_visible()
    expect(page.get_by_role("button", name="Save correction")).to_be_focused()
    [found] = calibrated.get("/v1/predictions?reference=S-1").json()["results"]
    assert [(each["label"], each["audited"]) for each in found["outcomes"]] == [("lymphocyte", True)]
    tab_to(page, page.get_by_role("link", name="Record"))
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Record")).to_be_focused()


def test_an_image_can_be_sent_again_after_a_lost_connection(calibrated, visit):
    page = visit(calibrated)
    page.locator(".drop").wait_for()
    page.route("**/predictions", lambda route: route.abort(), times=1)

    choose_images(page, {"cell.png": png(0)})

    expect(page.get_by_role("alert")).to_contain_text("could not be reached")
    press(card(page, "cell.png"), "Try again")
    expect(card(page, "cell.png")).to_contain_text("In the set")
    press(page, "Clear")
    expect(page.get_by_role("article")).to_have_count(0)


def test_a_model_of_cases_invites_no_single_images(client, visit):
    adapt(client)

    page = visit(client, "images&model=cases")

    expect(page.get_by_text("This model answers only for whole cases.")).to_be_visible()
    expect(page.get_by_role("button", name="Choose images")).to_have_count(0)
    go(page, "Calibrations")
    expect(page.get_by_text("40 cases of 40 patients")).to_be_visible()
