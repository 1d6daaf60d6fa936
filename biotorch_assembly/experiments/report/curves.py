"""Each metric of a sweep against each swept key."""

import io
import math
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from biotorch_assembly.experiments.report.maps import data_url
from biotorch_assembly.experiments.summary import metric_keys, swept_keys
from biotorch_assembly.experiments.sweep import JobRecord, SweepRecord

COLUMNS = 4
MAX_METRICS = 24
MAX_LINES = 8
MAX_TICKS = 12
MAX_DOTS = 500
LEADING = (".distance", ".entropy", "seconds", "memory_mb")
# Text stays text, set in the browser's fonts, and a $ in a name starts no formula.
STYLE: Any = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
}


def curves(sweep: SweepRecord) -> Iterator[tuple[str, str]]:
    """Each swept key with its image. The key with the most values comes first, and seeds last."""
    jobs = [job for job in sweep.jobs if job.metrics]
    counts = {key: len(_distinct(jobs, key)) for key in swept_keys(sweep)}
    keys = sorted((k for k in counts if counts[k] > 1), key=lambda k: (k == "seed", -counts[k]))
    metrics = sorted(
        metric_keys(sweep), key=lambda name: [not name.endswith(end) for end in LEADING]
    )[:MAX_METRICS]
    for key in keys:
        others = (k for k in keys if k not in (key, "seed") and counts[k] <= MAX_LINES)
        with matplotlib.rc_context(STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            image = _image(jobs, metrics, key, next(others, ""))
        yield key, image


def _image(jobs: Sequence[JobRecord], metrics: Sequence[str], key: str, by: str) -> str:
    rows = math.ceil(len(metrics) / COLUMNS)
    # Fixed margins, in inches: a layout engine would double the time.
    below = 1.3 if _is_crowded(_distinct(jobs, key)) else 0.6
    height = (1.9 + below) * rows + 0.5
    figure = Figure(figsize=(12, height))
    figure.subplots_adjust(0.07, below / height, 0.98, 1 - 0.8 / height, 0.35, (below + 0.3) / 1.6)
    lines = {}
    for number, metric in enumerate(metrics, 1):
        axes = figure.add_subplot(rows, COLUMNS, number)
        axes.set_title(_short(metric, 38), y=1)
        axes.set_xlabel(_short(key, 44))
        places = _places(axes, _distinct(jobs, key))
        for colour, line in enumerate(_distinct(jobs, by) or [None]):
            points = defaultdict(list)
            for job in jobs:
                if job.values.get(by) == line and metric in job.metrics and key in job.values:
                    points[places[job.values[key]]].append(job.metrics[metric])
            lines[_short(f"{by}={line}", 60)] = _draw(axes, points, f"C{colour}")
    if by:
        figure.legend(lines.values(), lines, loc="upper left", ncols=4, frameon=False)
    svg = io.BytesIO()
    figure.savefig(svg, format="svg")
    return data_url("svg+xml", svg.getvalue())


def _places(axes: Axes, values: Sequence[Any]) -> dict[Any, float]:
    """Numbers stand at their value, and anything else side by side."""
    if _are_numbers(values):
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=all(type(v) is int for v in values)))
        return {value: value for value in values}
    ticks = range(0, len(values), math.ceil(len(values) / MAX_TICKS))
    labels = [_short(values[n], 20) for n in ticks]
    slanted: Any = {"rotation": 40, "ha": "right"} if _is_crowded(values) else {}
    axes.set_xticks(ticks, labels, **slanted)
    axes.set_xlim(-0.5, len(values) - 0.5)
    return {value: place for place, value in enumerate(values)}


def _are_numbers(values: Sequence[Any]) -> bool:
    return all(type(value) in (int, float) for value in values)


def _is_crowded(values: Sequence[Any]) -> bool:
    return not _are_numbers(values) and len("".join(map(str, values))) > 24


def _draw(axes: Axes, points: dict[float, list[float]], colour: str) -> Any:
    """A dot per job, and a line through their means."""
    dots = [(x, y) for x, heights in points.items() for y in heights]
    if len(points) < len(dots):
        xs, ys = zip(*dots, strict=True)
        axes.plot(xs, ys, ".", color=colour, alpha=0.35, rasterized=len(dots) > MAX_DOTS)
    places = sorted(points)
    marker = "o" if len(places) <= 4 * MAX_TICKS else ""
    means = [fmean(points[x]) for x in places]
    return axes.plot(places, means, marker=marker, markersize=4, color=colour)[0]


def _distinct(jobs: Sequence[JobRecord], key: str) -> list[Any]:
    return list(dict.fromkeys(job.values[key] for job in jobs if key in job.values))


def _short(value: object, width: int) -> str:
    """XML has no control characters."""
    text = "".join(c if c.isprintable() else "?" for c in str(value))
    return text if len(text) <= width else f"…{text[1 - width :]}"
