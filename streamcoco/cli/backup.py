"""`streamcoco backup`."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click


def source_options(command: Callable[..., Any]) -> Callable[..., Any]:
    url = click.option("--url", help="A running service.  [default: http://127.0.0.1:3000]")
    state = click.option(
        "--state",
        type=click.Path(file_okay=False, path_type=Path),
        help="The state folder of a stopped one.",
    )
    return url(state(command))


@click.command()
@source_options
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="A new or empty folder. To restore, serve it with --state.",
)
def backup(url: str | None, state: Path | None, output: Path) -> None:
    """Copy a service's streams and results, while it goes on answering."""
    from streamcoco.cli.stores import opened
    from streamcoco.client import ServiceError
    from streamcoco.host.backup import copy_stream
    from streamcoco.host.sqlite_store import SqliteStore

    target = output.resolve()
    with opened(url, state) as source:
        if target.exists() and any(target.iterdir()):
            raise click.ClickException(f"{output} is not empty. Name a new folder.")
        is_new = not target.exists()
        target.parent.mkdir(parents=True, exist_ok=True)
        # Inside a folder that exists, which may be a volume of its own.
        with TemporaryDirectory(
            prefix=".streamcoco-", dir=target.parent if is_new else target
        ) as d:
            draft = Path(d, "state")
            with closing(SqliteStore(draft)) as store:
                for stream in source.streams:
                    try:
                        copy_stream(partial(source.read, stream), stream, store)
                    except ServiceError as error:
                        if error.code != "unknown_stream":
                            raise
                        store.delete(stream)  # It was deleted meanwhile.
                count = len(store.catalog())
            if is_new:
                draft.rename(target)
            else:
                for file in sorted(draft.iterdir()):
                    file.rename(target / file.name)
    click.echo(f"Copied {count:,} stream{'s' * (count != 1)} to {output}.", err=True)
