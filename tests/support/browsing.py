"""What a person does in a browser."""

from contextlib import contextmanager

from tests.support.trials import NAME

PAGE = f"/scenarios/{NAME}"
REVIEW = f"{PAGE}/review"


@contextmanager
def watched(browser, origin, **options):
    """A page that must log no error and ask no other host. A refusal's status is no error."""
    page, faults = browser.new_page(**options), []
    page.set_default_timeout(60_000)

    def logged(line):
        if line.type in ("error", "warning") and "responded with a status of" not in line.text:
            faults.append(line.text)

    page.on("console", logged)
    page.on("pageerror", faults.append)
    page.on("request", lambda r: r.url.startswith((origin, "data:")) or faults.append(r.url))
    try:
        yield page
    finally:
        page.close()
    assert faults == []


def press(page, key):
    """Once the page takes it: an answer comes only after a moment for reading."""
    page.locator("[data-answers]:not([data-ready])").wait_for(state="detached")
    with page.expect_navigation():
        page.keyboard.press(key)


def follow(page, name, role="link"):
    with page.expect_navigation():
        page.get_by_role(role, name=name).first.click()


def answer(page, code):
    press(page, page.locator(f"button[value={code}]").get_attribute("data-key"))


def open_dialog(page, name):
    page.get_by_role("link", name=name).first.click()
    page.locator("dialog[open]").wait_for()
    return page.locator("dialog[open]")


def confirm(page, reason):
    page.get_by_label("Reason").fill(reason)
    press(page, "Enter")


def sign_in(page, name, token):
    page.get_by_label("Your name").fill(name)
    page.get_by_label("Token").fill(token)
    press(page, "Enter")


def text(page, selector="main"):
    return " ".join(page.locator(selector).inner_text().split())


def subject(page):
    return text(page, ".subject")
