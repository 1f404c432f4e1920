"""PromQL for the dashboards. It needs no recording rules, and adds up over replicas."""

STREAM = 'stream=~"$stream"'
WINDOW = f'{STREAM}, model_version=~"$model_version"'
BY_WINDOW = "stream, model_version"
WINDOW_LEGEND = "{{stream}} {{model_version}}"

RANGE = "$__range"  # All that the time picker shows.
SPAN = "$span"  # Long enough to hold some feedback.


def gauge(name: str, *, by: str = "", where: str = WINDOW, combine: str = "sum") -> str:
    return _combined(combine, by, _series(name, where))


def rate(name: str, *, by: str = "", where: str = WINDOW) -> str:
    return _combined("sum", by, f"rate({_series(name, where)}[$__rate_interval])")


def increase(name: str, period: str, *, by: str = "", where: str = WINDOW) -> str:
    return _combined("sum", by, f"increase({_series(name, where)}[{period}])")


def ratio(part: str, whole: str) -> str:
    """Absent, not NaN, where there is nothing to divide by."""
    return f"{part} / ({whole} > 0)"


def quantile(share: float, name: str, *, by: str = "", where: str = STREAM) -> str:
    buckets = rate(f"{name}_bucket", by=f"le, {by}" if by else "le", where=where)
    return f"histogram_quantile({share}, {buckets})"


def accuracy(source: str, period: str) -> str:
    correct = increase("correct_total", period, where=f'{WINDOW}, source="{source}"')
    return ratio(correct, increase("feedback_total", period))


def gain(period: str, *, by: str = "") -> str:
    fixed, broken, samples = _outcomes(period, by)
    return ratio(f"({fixed} - {broken})", samples)


def gain_bound(sign: str, period: str) -> str:
    """One end of the 95% interval, as `streamcoco.engine.quality.interval.gain_interval` has it."""
    fixed, broken, samples = _outcomes(period, "")
    padded = f"(({samples} > 0) + 2)"
    centre = f"(({fixed} - {broken}) / {padded})"
    differing = f"({fixed} + {broken} + 2) / {padded}"
    return f"({centre} {sign} 1.959964 * sqrt(({differing} - {centre} ^ 2) / {padded}))"


def verdict(period: str) -> str:
    """1 for a gain and -1 for a loss beyond chance, otherwise 0."""
    return f"({gain_bound('-', period)} > bool 0) - ({gain_bound('+', period)} < bool 0)"


def _outcomes(period: str, by: str) -> list[str]:
    names = ("proposed_fixed_total", "proposed_broken_total", "feedback_total")
    return [increase(name, period, by=by) for name in names]


def _series(name: str, where: str) -> str:
    return f"streamcoco_{name}{{{where}}}" if where else f"streamcoco_{name}"


def _combined(operator: str, by: str, expression: str) -> str:
    return f"{operator} by ({by}) ({expression})" if by else f"{operator}({expression})"
