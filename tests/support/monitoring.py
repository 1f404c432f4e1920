"""Real monitoring tools, and traffic for them to look at."""

import json
import shutil
import subprocess
from collections import Counter
from contextlib import contextmanager

from playwright.sync_api import expect

from tests.support.server import ROOT

DASHBOARDS = ROOT / "dashboards"

expect.set_options(timeout=60_000)


def program(name):
    path = shutil.which(name)
    assert path, f"These tests need {name} on PATH."
    return path


def promtool(*arguments, text=None):
    command = [program("promtool"), *map(str, arguments)]
    done = subprocess.run(command, input=text, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout + done.stderr


def grafana_dashboards():
    """Those that show a service's metrics."""
    paths = sorted((DASHBOARDS / "grafana" / "dashboards").glob("*.json"))
    return [
        json.loads(path.read_text(encoding="utf-8")) for path in paths if path.stem != "consume"
    ]


def grafana_panels():
    panels = [panel for dashboard in grafana_dashboards() for panel in dashboard["panels"]]
    return [panel for panel in panels if panel["type"] != "row"]


def answer(client, part):
    """`client` is a `Client` or a `Relabeler`."""
    send = getattr(client, "relabel", None) or client.push
    return send(scores=part.scores, features=part.features)


def stream_with_feedback(client, stream, batch=50):
    """Send the items, with labels for every second one. Returns this side's own counts."""
    counts = Counter()
    for start in range(0, len(stream), batch):
        part = stream[start : start + batch]
        answers = answer(client, part)
        client.feedback(answers.ids[::2], part.labels[::2])
        counts["items"] += len(part)
        sampled = (part.labels[::2], answers.base_labels[::2], answers.labels[::2])
        for truth, base, served in zip(*sampled, strict=True):
            counts["samples"] += 1
            counts["base"] += base == truth
            counts["served"] += served == truth
            counts["fixed"] += served == truth != base
            counts["broken"] += base == truth != served
    return counts


def complain(client, stream, after_each=lambda: None):
    """Send the items, and then, as samples and a few at a time, only the wrong answers' labels."""
    answers = answer(client, stream)
    rows = zip(answers.ids, answers.labels, stream.labels, strict=True)
    wrong = [(item, truth) for item, served, truth in rows if served != truth]
    for start in range(0, len(wrong), 5):
        client.feedback(*map(list, zip(*wrong[start : start + 5], strict=True)))
        after_each()


@contextmanager
def watched_page(browser, url, suffix=""):
    """The live page. It must raise no error, and call nothing but its own routes."""
    with browser.new_page() as page:
        problems, urls = [], []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda line: "Content Security" in line.text and problems.append(line))
        page.on("request", lambda request: urls.append(request.url))
        page.goto(url + suffix)
        yield page
    assert problems == []
    assert all(each.startswith(url) and "secret" not in each for each in urls)


def expect_accuracy(page, counts):
    for source in ("base", "served"):
        share = counts[source] / counts["samples"]
        expect(page.locator(f"#{source}-accuracy")).to_have_text(f"{share:.1%}")
