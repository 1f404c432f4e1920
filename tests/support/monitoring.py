"""Real monitoring tools, and traffic for them to look at."""

import json
import shutil
import subprocess
from collections import Counter

from tests.support.server import ROOT

DASHBOARDS = ROOT / "dashboards"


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


def stream_with_feedback(client, stream, batch=50):
    """Send the items, with labels for every second one. Returns this side's own counts."""
    counts = Counter()
    for start in range(0, len(stream), batch):
        part = stream[start : start + batch]
        answers = client.relabel(scores=part.scores, features=part.features)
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
