"""One stream's life on a running service, whatever its store and wherever its engine runs."""

import csv
from pathlib import Path

from streamcoco.client import Client
from tests.support.commands import exported, run
from tests.support.data import biased

STREAM = "life"


def bytes_in(folder):
    return b"".join(file.read_bytes() for file in Path(folder).iterdir())


def live_through(url, folder, stored, token=None):
    """Review, label, switch, inherit, forget, export and back up. `stored()` reads the store."""
    data, place = biased(), ("--url", url, "--stream", STREAM)
    names = [f"life-{row}." for row in range(len(data))]
    truth, served = dict(zip(names, data.labels, strict=True)), {}

    def relabel(client, start, stop):
        part = data[start:stop]
        answers = client.relabel(scores=part.scores, features=part.features, ids=names[start:stop])
        served.update(zip(answers.ids, answers.labels, strict=True))
        return answers

    with Client(url, stream=STREAM, classes=data.classes, model_version="v1", token=token) as old:
        relabel(old, 0, 400)
        run("review", *place, "-n", 150, "-o", folder / "queue.csv", token=token)
        with (folder / "queue.csv").open(encoding="utf-8-sig") as file:
            queue = list(csv.DictReader(file))
        asked = [row["id"] for row in queue]
        assert len(set(asked)) == 150
        assert [row["served_label"] for row in queue] == [served[item] for item in asked]
        with (folder / "queue.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, queue[0])
            writer.writeheader()
            writer.writerows(row | {"true_label": truth[row["id"]]} for row in queue)
        assert "150 new" in run("feedback", folder / "queue.csv", *place, token=token).output
        assert not set(asked) & set(old.review(50).ids)

        assert old.set_shadow(True) == ["v1"]
        new = old.for_stream(STREAM, model_version="v2", inherit="v1")
        held = relabel(new, 400, 600)
        assert held.labels == held.base_labels != held.proposed_labels
        assert new.describe()["versions"][0]["stats"]["inherited"] == 150
        new.set_shadow(False, model_version="v2")
        assert relabel(new, 600, 800).changed.any()
        assert not relabel(old, 800, 900).changed.any()

        gone = [asked[0], names[799]]  # One of them is an example of both versions.
        assert all(item.encode() in stored() for item in gone)
        assert new.forget(gone) == 2
        assert not any(item.encode() in stored() for item in gone)

        rows = exported(*place, token=token)
        assert {row["id"]: row["served_label"] for row in rows} == {
            item: label for item, label in served.items() if item not in gone
        }
        taught = {row["id"]: row["label"] for row in rows if row["from_feedback"]}
        assert taught == {item: truth[item] for item in asked[1:]}

        run("backup", "--url", url, "-o", folder / "copy", token=token)
        assert exported("--state", folder / "copy", "--stream", STREAM) == rows
        assert not any(item.encode() in bytes_in(folder / "copy") for item in gone)
        old.delete()
