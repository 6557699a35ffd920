"""Ways to read and use the page in a browser."""

DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 844}
CUT_OFF = """() => {
    const shown = all("nav *, .view *:not(.grid *, .chart *), .chart text")
        .filter((one) => one.checkVisibility());
    const scrolls = (one) => !one.matches("text, .grid, .home, select, input")
        && getComputedStyle(one).overflowX !== "visible" && one.scrollWidth > one.clientWidth + 1;
    const juts = (one) => {
        const box = one.getBoundingClientRect();
        const room = one.closest("div.text, .chart, .card, body").getBoundingClientRect();
        return box.width && (box.right > Math.min(innerWidth, room.right) + 1 || box.left < room.left - 1);
    };
    return shown.filter((one) => scrolls(one) || juts(one)).map((one) => one.textContent.slice(0, 80));
}"""


def settled(page):
    """Waits until the page shows the view that its address names."""
    page.wait_for_function(
        """() => document.body.ariaBusy === "false"
            && !document.getElementById(address.place || "summary").closest(".view").hidden"""
    )
    return page


def reopened(page):
    """Opens the present address afresh, as the reader of a mailed link would."""
    page.reload()
    return settled(page)


def first_table(page):
    rows = page.locator(".view:visible [id$='/table'] table").first.locator("tr")
    header, *body = rows.evaluate_all("rows => rows.map(r => [...r.cells].map(c => c.textContent.trim()))")
    return [dict(zip(header, row, strict=True)) for row in body]


def cut_off(page, width):
    """Opens every fold at this width, and lists what lies beyond the edge of its box or the window."""
    page.set_viewport_size({"width": width, "height": 844})
    page.evaluate("for (const fold of all('.view:not([hidden]) details')) fold.open = true; fit()")
    return page.evaluate(CUT_OFF)


def saved(card, kind):
    with card.page.expect_download() as download:
        card.get_by_text(kind, exact=True).click()
    return download.value.path()
