"""The installed Chromium, headless, for the live page's tests and its picture."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, sync_playwright

# Otherwise Chromium calls its maker's servers as it starts.
_LOOPBACK_ONLY = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
]


@contextmanager
def chromium() -> Iterator[Browser]:
    if (path := shutil.which("chromium")) is None:
        raise FileNotFoundError("Install Chromium, so that `chromium` is on PATH.")
    with sync_playwright() as playwright:
        arguments = [*_LOOPBACK_ONLY, "--disable-gpu"]
        with playwright.chromium.launch(executable_path=path, args=arguments) as browser:
            yield browser
