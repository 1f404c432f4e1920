"""Takes the docs' picture of the live page, from the demo: `python -m dashboards.screenshot`."""

import io
import re
import subprocess
import sys
from pathlib import Path

from PIL import Image
from playwright.sync_api import expect

from dashboards.browser import chromium

PICTURE = Path(__file__).parents[1] / "docs" / "dashboard.png"
_LATE_IN_THE_REAL_IMAGES = re.compile(r"1,[67]\d\d")  # Items.


def capture(url: str) -> bytes:
    with chromium() as browser:
        page = browser.new_page(
            viewport={"width": 1280, "height": 720}, device_scale_factor=1.5, color_scheme="dark"
        )
        page.goto(url)
        items = page.locator("#tiles .value").first
        expect(items).to_have_text(_LATE_IN_THE_REAL_IMAGES, timeout=180_000)
        return page.screenshot(full_page=True)


def main() -> None:
    command = [sys.executable, "-m", "streamcoco", "demo", "--watch"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as demo:
        try:
            picture = capture(next(line for line in demo.stdout if "Live page" in line).split()[-1])
        finally:
            demo.terminate()
    # A palette makes the file small enough to commit.
    palette = Image.open(io.BytesIO(picture)).convert("RGB").quantize(method=Image.MAXCOVERAGE)
    palette.save(PICTURE, optimize=True)


if __name__ == "__main__":
    main()
