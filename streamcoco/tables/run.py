"""One run of `streamcoco relabel`."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

from streamcoco.errors import InputError
from streamcoco.tables import state
from streamcoco.tables.background import behind
from streamcoco.tables.block import Block
from streamcoco.tables.decode.items import ItemReader, Objects
from streamcoco.tables.decode.truth import TruthColumn
from streamcoco.tables.options import Feedback, RelabelOptions, Summary
from streamcoco.tables.pipeline import Pipeline
from streamcoco.tables.read.sources import Progress, format_by_name, is_pipe, list_files
from streamcoco.tables.write.output import Output, require_writable_format, stated_format
from streamcoco.tables.write.staging import Staging

_MAX_WAIT_SECONDS = 1.0
_MAX_WAIT_SECONDS_ON_ARRIVAL = 0.1


@dataclass(frozen=True, slots=True)
class _Relabeling:
    output: Output
    feedback: TruthColumn | None

    def truth(self, block: Block, reader: ItemReader) -> Objects | None:
        return self.feedback.read(block, reader) if self.feedback else None

    def keep(self, block: Block, reader: ItemReader, truth: Objects | None) -> pa.Table:
        return self.output.keep(block)


def run(
    options: RelabelOptions,
    *,
    progress: Progress = lambda share: None,
    note: Callable[[str], None] = lambda message: None,
) -> Summary:
    """Relabel the log. Unless this returns, the output file and the state stay as they were."""
    log = options.log
    require_writable_format(options.output)
    files = list_files(log.inputs, leave_out=(options.output, log.calibration))
    options = replace(options, max_wait=_max_wait(options, files))
    stamp = state.stamp(options.state) if options.state else None
    pipeline = _start(options, files)
    feedback = TruthColumn(log.columns.label, "--feedback", files) if options.feedback else None
    rows = changed = 0
    # The output takes its place first. Should the machine fail before the state does, running
    # the same command again gives the same output.
    with Staging() as staging:
        is_uniform = options.max_wait is not None or _has_one_schema(files)
        multilabel = pipeline.config.multilabel
        file = staging.open(options.output)
        output = Output(file, options, multilabel=multilabel, is_uniform=is_uniform)
        state_file = staging.open(options.state) if options.state else None
        blocks = pipeline.run(
            _Relabeling(output, feedback),
            progress=progress,
            max_wait=options.max_wait,
            keep_stream=options.keep_stream,
        )
        with closing(output), closing(blocks):
            with behind(output.write) as write:
                for answered in blocks:
                    write(answered)
                    rows += len(answered.answers)
                    changed += int(answered.answers["changed"].sum())
            if feedback and rows:
                feedback.require_found()
            output.finish()
        if options.state and state_file:
            state.save(pipeline, state_file)
            if state.stamp(options.state) != stamp:
                raise InputError(f"Another run has changed {options.state}. Run this one again.")
    for message in pipeline.reader.notes() + (feedback.notes() if feedback else []):
        note(message)
    if not rows:
        note("the input has no rows.")
    return Summary(rows, changed)


def _start(options: RelabelOptions, files: list[Path]) -> Pipeline:
    finalize = not options.on_arrival
    feedback = Feedback(share=float(options.feedback))
    if options.state and is_pipe(options.state):
        raise InputError("--state needs a file that can be read and replaced.")
    if options.state and options.state.exists():
        return state.resume(options.state, options.log, files, finalize=finalize, feedback=feedback)
    return Pipeline(options.log, files, finalize=finalize, feedback=feedback)


def _max_wait(options: RelabelOptions, files: list[Path]) -> float | None:
    """None unless the run is live: early answers are of use only to one who can see them."""
    is_parquet = stated_format(options) == "parquet"
    if is_parquet or not (is_pipe(options.output) and any(map(is_pipe, files))):
        return None
    default = _MAX_WAIT_SECONDS_ON_ARRIVAL if options.on_arrival else _MAX_WAIT_SECONDS
    return options.max_wait or default


def _has_one_schema(files: list[Path]) -> bool:
    formats = {format_by_name(path) for path in files}
    if len(files) == 1:
        return formats <= {"csv", "tsv", "parquet"}
    # Folders named key=value add columns, so those must agree too.
    keys = {tuple(part.split("=")[0] for part in path.parts if "=" in part) for path in files}
    if formats != {"parquet"} or len(keys) > 1 or any(map(is_pipe, files)):
        return False
    try:
        first = parquet.read_schema(files[0])
        return all(parquet.read_schema(path) == first for path in files[1:])
    except (pa.ArrowException, OSError):  # Compressed, or damaged: reading it will tell.
        return False
