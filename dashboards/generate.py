"""Writes the Grafana dashboards: `python -m dashboards.generate`."""

import json
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from dashboards.consume import consume
from dashboards.engine import engine
from dashboards.overview import overview

FOLDER = Path(__file__).parent / "grafana" / "dashboards"


def documents() -> dict[str, str]:
    """Each dashboard's JSON, by file name."""
    texts = {}
    for build in (overview, engine, consume):
        document = json.loads(JSONEncoder().encode(build().build()))
        for number, panel in enumerate(document["panels"], start=1):
            panel["id"] = number
        for variable in document["templating"]["list"]:
            # The SDK gives all the same one, and older Grafanas then keep only one variable.
            del variable["id"]
        texts[f"{build.__name__}.json"] = json.dumps(document, indent=2, sort_keys=True) + "\n"
    return texts


if __name__ == "__main__":
    for name, text in documents().items():
        (FOLDER / name).write_text(text, encoding="utf-8")
