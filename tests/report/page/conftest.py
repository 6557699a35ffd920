import shutil

import pytest

from tests.report.kinds import KINDS
from tests.report.page.reading import DESKTOP, settled


@pytest.fixture(scope="package")
def browser():
    api = pytest.importorskip("playwright.sync_api", reason="needs playwright: pip install 'tsbatch[dev]'")
    with api.sync_playwright() as playwright:
        path = (
            shutil.which("chromium")
            or shutil.which("chromium-browser")
            or playwright.chromium.executable_path
        )
        if not shutil.which(path):
            pytest.skip("needs Chromium: `apt install chromium`, or `playwright install chromium`")
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture(scope="package")
def reported(tmp_path_factory):
    """Makes a run of each kind when it is first asked for."""
    made = {}

    def reported(kind):
        if kind not in made:
            made[kind] = KINDS[kind](tmp_path_factory.mktemp("kind"))
        return made[kind]

    return reported


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a lone copy of the page. Any error, or any request for another file, fails the test."""
    page, trouble = browser.new_page(viewport=DESKTOP), []
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: trouble.append(str(error)))
    page.on("console", lambda message: trouble.append(message.text))
    page.on(
        "request",
        lambda r: r.url.startswith(("data:", "blob:")) or r.is_navigation_request() or trouble.append(r.url),
    )

    def visit(run, place=""):
        page.goto(shutil.copy(run.results / "report.html", tmp_path / "report.html").as_uri() + place)
        return settled(page)

    yield visit
    page.close()
    assert not trouble
