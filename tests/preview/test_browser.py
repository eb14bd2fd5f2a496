"""The page in Chromium. It needs `pip install playwright`, and `chromium` on the PATH."""

import shutil

import pytest
from patience import wait_until

pytestmark = pytest.mark.thorough
PIXEL = "canvas => canvas.getContext('2d').getImageData(5, 5, 1, 1).data[0]"


@pytest.fixture
def page():
    api = pytest.importorskip("playwright.sync_api")
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    with api.sync_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline)
        yield browser.new_page()
        browser.close()


def test_the_page_shows_and_tunes_a_pipeline(page, live):
    pipe, name, preview = live
    errors, asked = [], []
    page.on("pageerror", errors.append)
    page.on("console", lambda message: "Security Policy" in message.text and errors.append(message.text))
    page.on("request", lambda request: asked.append(request.url))
    page.goto(preview.url)
    source, stage = page.locator("section").nth(0), page.locator("section").nth(1)
    wait_until(lambda: source.locator("canvas").evaluate(PIXEL) == 100)
    assert stage.locator("h2").inner_text() == name and not page.locator("img").count()

    stage.locator("[type=range]").fill("60")
    wait_until(lambda: stage.locator("canvas").evaluate(PIXEL) == 255)
    assert pipe.get(name) == {"level": 60}
    stage.locator(".value").fill("<img src=x>")
    stage.locator(".value").press("Enter")
    wait_until(lambda: "level" in stage.locator(".refusal").inner_text())
    wait_until(lambda: stage.locator(".value").input_value() == "60")
    pipe.set(name, level=300)
    wait_until(lambda: stage.locator("[type=range]").input_value() == "300")
    wait_until(lambda: stage.locator(".time").inner_text().endswith("s"))
    assert 0 < float(stage.locator(".rate").inner_text().split()[0]) < 150

    page.evaluate("Object.defineProperty(document, 'hidden', {value: true, configurable: true})")
    page.wait_for_timeout(500)
    count = len(asked)
    page.wait_for_timeout(700)
    assert len(asked) == count and all(each.startswith(preview.url) for each in asked)
    page.evaluate("delete document.hidden")
    preview.close()
    wait_until(lambda: page.locator("#status").inner_text() == "Ended")
    assert not errors and not page.locator("img").count()
