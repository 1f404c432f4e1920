"""The live page, in a real browser, against the real service with its token."""

from dataclasses import replace

import httpx
import pytest
from playwright.sync_api import expect

from dashboards.browser import chromium
from streamcoco.serving.dashboard.history import quantile
from tests.support.data import digits
from tests.support.monitoring import stream_with_feedback
from tests.support.server import Server

TOKEN = "page-secret"
MARKUP = "<b>x</b>"

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    config = tmp_path_factory.mktemp("config") / "streams.toml"
    config.write_text("[streams.trial]\nshadow = true\n", encoding="utf-8")
    with Server("--config", config, token=TOKEN) as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, server):
    """The page, unlocked. It must raise no error, and call nothing but its own server."""
    page, problems, urls = browser.new_page(), [], []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda line: "Content Security" in line.text and problems.append(line.text))
    page.on("request", lambda request: urls.append(request.url))
    page.goto(f"{server.url}/dashboard")
    unlock(page, TOKEN)
    yield page
    page.close()
    for stream in server.get("/streams").json()["streams"]:
        server.post("/delete", {"stream": stream["name"]})
    assert problems == []
    assert all(url.startswith(f"{server.url}/dashboard") and TOKEN not in url for url in urls)


def unlock(page, token):
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Open").click()


def expect_accuracy(page, counts):
    for where, source in (("#base-accuracy", "base"), ("#after-accuracy", "served")):
        expect(page.locator(where)).to_have_text(f"{counts[source] / counts['samples']:.1%}")


def test_it_shows_the_tests_own_count_and_updates_live(page, server):
    expect(page.get_by_text("Waiting for items")).to_be_visible()
    data = digits()
    with server.client(stream="digits", classes=data.classes) as client:
        client.relabel(scores=data.scores[:1], features=data.features[:1])
        expect(page.locator("#headline")).to_have_text("No feedback yet")
        expect(page.get_by_text("Accuracy is drawn once")).to_be_visible()

        counts = stream_with_feedback(client, data[1:101])
        expect_accuracy(page, counts)
        counts += stream_with_feedback(client, data[101:1001])
    expect_accuracy(page, counts)
    expect(page.locator("#headline")).to_have_text("streamcoco is helping")
    expect(page.locator("#tiles")).to_contain_text(f"{counts['fixed']} / {counts['broken']}")
    expect(page.locator("#changes .chip.for").first).to_be_visible()
    served = f"{counts['served'] / counts['samples']:.1%}"
    expect(page.locator("#accuracy-chart .u-legend")).to_contain_text(served)
    expect(page.locator("#accuracy-chart canvas")).to_be_visible()


def test_sources_of_evidence_keep_the_engines_names(page, server):
    data = digits()[:600]
    with server.client(classes=data.classes) as client:
        client.relabel(scores=data.scores, features=data.features, side_features=data.features)
        (version,) = client.describe()["versions"]
    sources = list(version["stats"]["trust"])
    expect(page.locator("#trust dt")).to_have_text(sources)
    expect(page.locator("#changes .chip").first).to_be_visible()
    chips = page.locator("#changes .chip").all_inner_texts()
    assert {chip.rpartition(" ")[0] for chip in chips} <= set(sources)


def test_the_verdict_claims_only_what_an_interval_shows(page):
    def headline(recent, overall, **state):
        def gain(low, high):
            return {"samples": 100, "gain": (low + high) / 2, "gain_low": low, "gain_high": high}

        view = {"recent": gain(*recent), "overall": gain(*overall), **state}
        return page.evaluate("view => verdictOf(view)[1]", view)

    better, worse, unclear = (0.01, 0.05), (-0.05, -0.01), (-0.01, 0.05)
    assert headline(better, worse) == "streamcoco is helping"
    assert headline(worse, better) == "streamcoco is doing harm"
    assert headline(worse, worse, shadow=True, guard_active=True) == "streamcoco would do harm"
    assert headline(unclear, better) == "A gain in the long run"
    assert headline(unclear, worse) == "A loss in the long run"
    assert headline(unclear, unclear) == "No clear difference yet"


def test_names_stay_text(page, server):
    data = replace(digits(), classes=[MARKUP, *(f"{MARKUP}{digit}" for digit in range(1, 10))])
    with server.client(stream=MARKUP, model_version=MARKUP, classes=data.classes) as client:
        stream_with_feedback(client, data[:600])
    expect(page.locator("#classes td").first).to_have_text(MARKUP)
    expect(page.locator("#changes")).to_contain_text(MARKUP)
    expect(page.get_by_label("Stream")).to_have_text(f"{MARKUP} · {MARKUP}")
    expect(page.locator("main b, select b")).to_have_count(0)


def test_a_chosen_stream_in_shadow_mode_shows_what_would_be_gained(page, server):
    data = digits()
    for stream, part in (("busier", data[:1100]), ("trial", data[:1000])):
        with server.client(stream=stream, classes=data.classes) as client:
            counts = stream_with_feedback(client, part)
    assert counts["served"] == counts["base"]
    page.get_by_label("Stream").select_option(label="trial")
    expect(page.locator("#headline")).to_have_text("streamcoco would help")
    page.reload()
    expect(page.locator("#after-title")).to_have_text("If changes were served")


def test_it_shows_the_guard_when_feedback_says_that_changes_do_harm(page, server):
    data = digits()
    with server.client(stream="harmed", classes=data.classes) as client:
        answers = client.relabel(scores=data.scores, features=data.features)
        client.feedback(answers.ids, answers.base_labels)  # The model was always right.
    expect(page.locator("#headline")).to_have_text("The guard is on")
    expect(page.locator("#tiles")).to_contain_text(f"0 / {answers.changed.sum()}")


def test_it_says_when_the_service_stops_answering_and_recovers(page):
    expect(page.locator("#connection")).to_have_text("Live")
    page.context.set_offline(True)
    expect(page.locator("#connection")).to_contain_text("No answer")
    page.context.set_offline(False)
    expect(page.locator("#connection")).to_have_text("Live")


def test_nothing_is_shown_without_the_token(page, server):
    server.post("/relabel", {"stream": "private-name", "classes": [0, 1], "scores": [0.9]})
    expect(page.get_by_label("Stream")).to_have_text("private-name")
    for path in ("/dashboard", "/dashboard/data"):
        response = httpx.get(server.url + path, trust_env=False)
        assert response.status_code == 401
        assert "private-name" not in response.text

    page.evaluate("sessionStorage.clear()")
    page.reload()
    unlock(page, "wrong")
    expect(page.get_by_role("alert")).to_have_text("That token was refused.")
    assert "private-name" not in page.content()


def test_latency_quantiles_interpolate_within_a_bucket():
    counts = [0, 0, 0, 0, 10, 0, 0, 0, 0, 0, 0, 0, 0, 0]  # All between 5 and 10 ms.
    assert quantile(0.5, counts) == pytest.approx(0.0075)
    assert quantile(0.5, [0] * len(counts)) is None
