"""The page as one document, with its scripts and styles inside.

It holds no data and loads no assets, so it can be the body of a 401: a browser cannot add a token
to a page load, but the page can ask for one and send it with its own requests.
"""

import base64
import hashlib
from functools import cache
from importlib.resources import files
from string import Template

from starlette.responses import HTMLResponse, Response

_STYLES = ("vendor/uPlot.min.css", "page.css")
_SCRIPTS = (
    "vendor/uPlot.iife.min.js",
    "format.js",
    "charts.js",
    "panels.js",
    "lists.js",
    "main.js",
)


def page(status_code: int = 200) -> Response:
    html, policy = _document(status_code)
    headers = {"Content-Security-Policy": policy, "Cache-Control": "no-store"}
    if status_code == 401:
        headers["WWW-Authenticate"] = "Bearer"
    return HTMLResponse(html, status_code, headers)


@cache
def _document(status_code: int) -> tuple[str, str]:
    style, script = _read(*_STYLES), _read(*_SCRIPTS)
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'"
    )
    html = Template(_read("page.html")).substitute(style=style, script=script, status=status_code)
    return html, policy


def _read(*names: str) -> str:
    folder = files(__package__) / "static"
    return "\n".join((folder / name).read_text(encoding="utf-8") for name in names)


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
