import csv
import io

from playwright.sync_api import expect

from tests.console.pages import card, choose_images, downloaded, go, press
from tests.support.data import changed, png


def test_search_paging_export_and_a_corrected_outcome(calibrated, visit):
    id = calibrated.predict(png(0), form={"patient": "A&B 007"}).json()["id"]
    calibrated.batch({str(seed): png(seed) for seed in range(26)})
    page = visit(calibrated, "record")
    entries = page.locator(".entry")

    expect(entries).to_have_count(25)
    press(page, "Older")
    expect(entries).to_have_count(2)
    press(page, "Newer")
    expect(entries).to_have_count(25)
    page.get_by_label("Patient", exact=True).fill("A&B 007")
    press(page, "Search")
    expect(entries).to_have_count(1)

    entries.locator("summary").click()
    page.get_by_label("Final diagnosis").select_option(label="None of these")
    press(page, "Save diagnosis")
    expect(entries.locator("summary")).to_contain_text("Final: None of these")
    page.get_by_label("Final diagnosis").select_option(label="neutrophil")
    page.get_by_label("Picked at random").check()
    press(page, "Save correction")
    expect(page.get_by_text("Before: None of these")).to_be_visible()

    page.get_by_label("Patient", exact=True).fill("typed, but not searched for")
    [row] = csv.DictReader(io.StringIO(downloaded(page, "Export CSV").decode()))
    assert (row["id"], row["outcome"], row["audited"]) == (id, "neutrophil", "True")

    page.get_by_label("Patient", exact=True).clear()
    page.get_by_label("To", exact=True).fill("2001-01-01")
    press(page, "Search")
    expect(page.get_by_text("No answer of tiny matches.")).to_be_visible()


def test_monitoring_keeps_audited_cases_apart_and_shows_an_alarm(tuned, calibrated, visit):
    for kind, audited in [(0, True), (1, False)]:
        id = calibrated.predict(png(0, kind), form={"patient": f"reviewed {kind}"}).json()["id"]
        calibrated.put(f"/v1/predictions/{id}/outcome", json={"label": "neutrophil", "audited": audited})
    page = visit(calibrated, "monitoring")

    expect(page.get_by_text("Not yet checked.")).to_be_visible()
    expect(page.get_by_role("row", name="neutrophil").get_by_role("cell")).to_contain_text(["95%", "100.0%", "50.0%"])
    expect(page.get_by_text("not a random sample")).to_be_visible()
    expect(page.locator("rect.single")).to_have_count(1)

    for seed in range(500, 545):
        restained = changed(png(seed, seed % 3), lambda pixels: pixels * (0.7, 1.0, 0.6))
        calibrated.predict(restained, form={"patient": seed})
    press(page, "Refresh")

    expect(page.get_by_text("Alarm: images have been")).to_be_visible()
    expect(page.get_by_role("img", name="after 47 patients")).to_be_visible()
    go(page, "Images")
    choose_images(page, {"cell.png": png(0)})
    expect(card(page, "cell.png").get_by_text("Alarm: images have been")).to_have_count(1)
    go(page, "Calibrations")
    expect(page.get_by_text("In doubt: an alarm rings")).to_have_count(3)


def test_a_failed_audit_is_never_shown_in_green(calibrated, visit):
    for seed in range(30):
        id = calibrated.predict(png(seed % 20, kind=seed % 5 == 0), form={"patient": f"p{seed}"}).json()["id"]
        calibrated.put(f"/v1/predictions/{id}/outcome", json={"label": "neutrophil", "audited": True})

    page = visit(calibrated, "monitoring")

    expect(page.locator(".notice.warn")).to_contain_text("well under the 95% asked")
    expect(page.locator(".notice.good")).to_have_count(0)
