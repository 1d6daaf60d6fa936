"""A view as heat maps. Each is a bare image, and the page sets its labels as text."""

import base64
import io
import math
from dataclasses import dataclass

import numpy
from matplotlib import colormaps
from PIL import Image
from torch import Tensor

from biotorch_assembly.experiments.names import Names
from biotorch_assembly.experiments.stored import ViewRecord
from biotorch_assembly.experiments.views import Axis

TICKS = 6
MAX_ROW_PANELS = 8
SHADES = 64
PALETTE = colormaps["viridis"].resampled(SHADES)(range(SHADES), bytes=True)[:, :3]


@dataclass(frozen=True)
class Figure:
    name: str
    title: str
    rows: list[list[tuple[str, str]]]
    """Each panel's caption and image."""
    y: Axis
    x: Axis
    y_ticks: list[tuple[float, str]]
    x_ticks: list[tuple[float, str]]
    largest: float
    scale: str
    linear: bool
    sampling: str


def figure(name: str, record: ViewRecord, values: Tensor, names: Names) -> Figure:
    across_rows, across_columns, y, x = record.axes
    captions = _captions(across_rows, names)
    grid = values.nan_to_num(0, 0, 0).numpy()
    if len(grid) > 1:
        grid = numpy.concatenate([grid.mean(0, keepdims=True), grid])
        captions = [f"mean of {across_rows.name}", *captions]
    largest = float(grid.max())
    # Attention spans orders of magnitude, which a linear scale would leave dark.
    linear = name.endswith("update")
    shades = (grid.clip(0) / (largest or 1)) ** (1 if linear else 0.5)
    rows = []
    for caption, maps in zip(captions, shades, strict=True):
        panels = [
            (" · ".join(filter(None, [column, caption])), _image(each))
            for column, each in zip(_captions(across_columns, names), maps, strict=True)
        ]
        rows += [panels[n : n + MAX_ROW_PANELS] for n in range(0, len(panels), MAX_ROW_PANELS)]
    sampling = dict.fromkeys(
        f"offsets summed in bins of {a.step}"
        if a.start
        else f"one in {a.step} of {a.length} {a.name}"
        for a in record.axes
        if a.step > 1
    )
    scale = _image(numpy.linspace(0, 1, SHADES)[None])
    ticks = _ticks(y, names), _ticks(x, names)
    return Figure(
        name, record.title, rows, y, x, *ticks, largest, scale, linear, ", ".join(sampling)
    )


def data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _image(shades: numpy.ndarray) -> str:
    image = Image.fromarray((shades * (SHADES - 1)).round().astype(numpy.uint8))
    image.putpalette(PALETTE.tobytes())
    png = io.BytesIO()
    image.save(png, "png")
    return data_url("png", png.getvalue())


def _labels(axis: Axis, names: Names) -> list[str]:
    given = names.get(axis.name, [])
    positions = range(0, axis.length, axis.step)
    return [given[n] if len(given) == axis.length else str(axis.start + n) for n in positions]


def _captions(axis: Axis, names: Names) -> list[str]:
    named = len(names.get(axis.name, [])) == axis.length
    prefix = "" if named else f"{axis.name.removesuffix('s')} "
    return [prefix + label for label in _labels(axis, names)] if axis.name else [""]


def _ticks(axis: Axis, names: Names) -> list[tuple[float, str]]:
    """Each as the percentage of the axis at which it stands, and its label."""
    labels = _labels(axis, names)
    every = math.ceil(len(labels) / TICKS)
    # An axis of offsets has a tick at 0.
    shown = range(-axis.start // axis.step % every, len(labels), every)
    return [(100 * (n + 0.5) / len(labels), labels[n]) for n in shown]
