"""A progress bar on standard error, when that is a terminal."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress as Bar
from rich.progress import TimeElapsedColumn

from streamcoco.tables.read.sources import Progress


@contextmanager
def progress_bar(title: str, *, show: bool = True) -> Iterator[Progress]:
    if not (show and sys.stderr.isatty()):
        yield lambda share: None
        return
    columns = (*Bar.get_default_columns(), TimeElapsedColumn())
    console = Console(stderr=True)
    with Bar(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=None)
        yield lambda share: None if share is None else bar.update(task, total=1, completed=share)
