"""The live page of `streamcoco serve --ray local` with two HTTP workers."""

import httpx
from playwright.sync_api import expect

from streamcoco.client import Client
from tests.cluster.isolated.front import serving
from tests.support.data import digits
from tests.support.monitoring import expect_accuracy, stream_with_feedback, watched_page
from tests.support.server import eventually


def test_every_worker_shows_the_same_page(browser, tmp_path):
    data = digits()[1:1001]
    with serving("--ray local --shards 1 --workers 2 --state state", tmp_path) as server:
        with Client(server.url, stream="digits", classes=data.classes) as client:
            counts = stream_with_feedback(client, data)
        # Each call has a new connection, so that every worker gets some.
        for _ in range(20):
            httpx.post(f"{server.url}/relabel", content="{", trust_env=False)

        def shown():
            answer = httpx.get(f"{server.url}/dashboard/data", trust_env=False).json()
            window = answer["window"] or {}
            return sum(answer["server"]["refusals"].values()), window.get("feedback")

        eventually(lambda: {shown() for _ in range(20)} == {(20, 500)}, seconds=60)
        with watched_page(browser, f"{server.url}/dashboard") as page:
            expect(page.locator("#headline")).to_contain_text("streamcoco is helping")
            expect_accuracy(page, counts)
            page.get_by_label("Item id").fill(page.locator("#changes .id").first.inner_text())
            page.get_by_role("button", name="Find").click()
            expect(page.locator("#found .sentence")).to_contain_text("Changed from")
