import pytest
from playwright.sync_api import expect

from tests.console.pages import go, press
from tests.support.client import wait_until
from tests.support.sign_in import bearer

pytestmark = pytest.mark.delivery


def sign_in(page, account):
    press(page, "Sign in with your hospital account")
    page.get_by_label("Account").fill(account)
    page.keyboard.press("Enter")


def test_a_person_signs_in_stays_in_and_signs_out(calibrated, serve, provider, visit):
    calibrated.predict().raise_for_status()
    client = serve(**provider.settings)
    with provider.running(client):
        page = visit(client, "record", also=provider.issuer)
        sign_in(page, "visitor")
        expect(page.get_by_role("dialog")).to_contain_text("has no role here")
        sign_in(page, "brief coverset-review")

        expect(page.locator("#caller")).to_have_text("brief (review)")
        expect(page.locator("details.entry")).to_have_count(1)
        assert "code=" not in page.url
        token = page.evaluate("sessionStorage.getItem('coverset-key')")
        wait_until(lambda: client.get("/v1/me", headers=bearer(token)).status_code == 401)
        go(page, "Calibrations")
        expect(page.get_by_label("Labelled images")).to_be_attached()
        wait_until(lambda: page.evaluate("sessionStorage.getItem('coverset-key')") != token)

        press(page, "Sign out")
        sign_in(page, "lead-1 coverset-admin")
        expect(page.locator("#caller")).to_have_text("lead-1 (admin)")
