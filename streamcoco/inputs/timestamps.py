"""Reads event times."""

from datetime import UTC, date, datetime
from typing import Any

import numpy as np

from streamcoco.core.arrays import Floats
from streamcoco.errors import InputError
from streamcoco.inputs.containers import require_count, rows_of
from streamcoco.inputs.limits import MAX_TIMESTAMP
from streamcoco.inputs.matrices import matrix_of


def read_timestamps(timestamps: Any, count: int) -> Floats:
    """(n,) float64 seconds. A datetime without a time zone is taken as UTC."""
    rows = rows_of("timestamps", timestamps)
    require_count("timestamps", len(rows), count)
    if isinstance(rows, list):
        rows = [time if type(time) is float else _seconds(time) for time in rows]
    elif rows.dtype.kind == "M":
        rows = _seconds(rows)
    values = matrix_of("timestamps", rows)
    if values.size != count:
        raise InputError("timestamps must hold one number of seconds for each item.")
    seconds = values.ravel().astype(np.float64, copy=False)
    in_range = np.abs(seconds) <= MAX_TIMESTAMP
    if not in_range.all():
        row = np.argmin(in_range)
        cause = "looks like milliseconds or finer" if np.isfinite(seconds[row]) else "is no time"
        raise InputError(
            f"timestamps: item {row} has {seconds[row]:.15g}, which {cause}. Send seconds."
        )
    return seconds


def _seconds(time: Any) -> Any:
    """Seconds since 1970 for dates and times. Anything else is left for the check on numbers."""
    if isinstance(time, np.datetime64 | np.ndarray) and time.dtype.kind == "M":
        return (time.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")
    if not isinstance(time, date) or time != time:  # pandas' NaT is a datetime unequal to itself.
        return time
    if not isinstance(time, datetime):
        time = datetime(time.year, time.month, time.day)
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
