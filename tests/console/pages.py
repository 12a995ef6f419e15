"""What a user does on a page."""

TABLET = {"viewport": {"width": 768, "height": 1024}, "has_touch": True, "is_mobile": True}


def files(contents):
    return [{"name": name, "mimeType": "application/octet-stream", "buffer": data} for name, data in contents.items()]


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def go(page, view):
    page.get_by_role("link", name=view, exact=True).click()


def choose_images(page, contents):
    page.locator(".drop input").set_input_files(files(contents))


def card(page, name):
    return page.get_by_role("article", name=name)


def downloaded(page, name):
    with page.expect_download() as download:
        press(page, name)
    return download.value.path().read_bytes()


def tab_to(page, target):
    target.wait_for()
    for _ in range(40):
        if target.evaluate("element => element === document.activeElement"):
            return
        page.keyboard.press("Tab")
    raise AssertionError("Tab never reaches it")


def fits_across(page):
    return page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
