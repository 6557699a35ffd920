"""Renders the HTML.

Jinja escapes every value, and the page's policy lets only its own scripts run, and lets nothing be fetched.
"""

import base64
import gzip
import hashlib
import json
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

from tsbatch.store.files import FORMAT
from tsbatch.version import __version__

SCRIPTS = ("common", "curves", "tables", "traces", "page")
"""The page's own scripts, in the order in which they run."""


def pack_bytes(content: bytes) -> str:
    """Encode bytes as gzip in base64, in which nothing can end an element or an attribute."""
    return base64.b64encode(gzip.compress(content, 6, mtime=0)).decode()


def pack(content: Any) -> str:
    """Encode content as JSON, and pack that."""
    text = json.dumps(content, ensure_ascii=False, separators=(",", ":"), allow_nan=False)
    return pack_bytes(text.encode(errors="replace"))


def _allowed(script: bytes) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script).digest()).decode()}'"


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tsbatch.report.page", "assets"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html")


@cache
def _assets() -> dict[str, Markup]:
    """Read the style, the scripts and the charting library, and write the policy that lets them run."""
    own = files("tsbatch.report.page") / "assets"
    script = "\n".join((own / f"{name}.js").read_text("utf-8") for name in SCRIPTS)
    # plotly.js is under the MIT licence, whose notice opens the file. Packed, it takes 2 MB instead of 5.
    library = (files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8").encode()
    # plotly.js styles its elements inline. A style can fetch nothing under this policy.
    policy = (
        "default-src 'none'; img-src data: blob:; style-src 'unsafe-inline'; "
        f"script-src {_allowed(script.encode())} {_allowed(library)}; base-uri 'none'; form-action 'none'"
    )
    css = (own / "page.css").read_text("utf-8")
    texts = {"css": css, "script": script, "library": pack_bytes(library), "policy": policy}
    return {name: Markup(text) for name, text in texts.items()}


def render(**content: Any) -> bytes:
    """Fill `assets/page.html` with `content`, and with its style and scripts inline."""
    page = _template().render(version=__version__, format=FORMAT, **_assets(), **content)
    return page.encode(errors="replace")
