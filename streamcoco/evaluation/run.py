"""One run of `streamcoco evaluate`."""

from pathlib import Path

import msgspec

from streamcoco.errors import InputError
from streamcoco.evaluation.figures import Figures
from streamcoco.evaluation.replay import replay
from streamcoco.tables.options import STANDARD_STREAM, Feedback, Log
from streamcoco.tables.read.sources import Progress
from streamcoco.tables.write.staging import Staging
from streamcoco.tables.write.targets import require_not_input


def run(
    log: Log,
    *,
    feedback: Feedback,
    labels: Path | None,
    show: str | None,
    report: Path | None,
    json: Path | None,
    progress: Progress,
) -> Figures:
    """Replay the log and write the files asked for: all of them, or none."""
    if report == json == STANDARD_STREAM:
        raise InputError("Only one of --report and --json can go to standard output.")
    for target in filter(None, (report, json)):
        require_not_input(target, log, [labels], _is_earlier_result)
    with Staging() as staging:
        # Opened first, so that a wrong path is reported before a long replay.
        report_file = staging.open(report) if report else None
        json_file = staging.open(json) if json else None
        figures = replay(
            log,
            feedback=feedback,
            labels=labels,
            show=show,
            outputs=(report, json),
            progress=progress,
        )
        if json_file:
            json_file.write(msgspec.json.format(msgspec.json.encode(figures)) + b"\n")
        if report_file:
            from streamcoco.evaluation.report import render_report  # matplotlib is slow to load.

            names = ["standard input" if p == STANDARD_STREAM else p.name for p in log.inputs]
            report_file.write(render_report(figures, names).encode(errors="replace"))
    return figures


def _is_earlier_result(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(15).lower().startswith((b'{\n  "version"', b"<!doctype html"))
