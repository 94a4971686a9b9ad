"""The report's charts, each as the data URL of an SVG. They contain no ids or titles, which need escaping."""

import base64
import io
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from recdb.results import BASELINE_LABELS, Score

_BLUE, _GREY, _TEXT_COLOUR, _GRID_COLOUR = "#2563b0", "#a3adba", "#475262", "#e4e8ee"
_BIN_COUNT = 7
_COUNT_FORMAT = ticker.EngFormatter(sep="")


def plot_metric(scores: Sequence[Score], metric: str, format_spec: str) -> str:
    """Plot the field `metric` of each score as a bar, highlighting the first. `format_spec` formats the labels."""
    axes = _create_axes(height=0.25 + 0.42 * len(scores))
    names = [BASELINE_LABELS.get(score.method, "recdb") for score in scores]
    values = [getattr(score, metric) for score in scores]
    bars = axes.barh(names, values, height=0.66, color=[_BLUE] + [_GREY] * (len(scores) - 1))
    axes.bar_label(bars, [format(value, format_spec) for value in values], padding=4, color=_TEXT_COLOUR, fontsize=10)
    axes.set(xlim=(0, 1.25 * max(values) or 1), xticks=[])
    axes.invert_yaxis()
    axes.grid(False)
    axes.tick_params(labelsize=10)
    axes.spines["bottom"].set_visible(False)
    return _encode_svg(axes)


def plot_histogram(counts: np.ndarray, y_label: str) -> str:
    """Plot a histogram of positive `counts`. They are skewed, so bins grow geometrically and the last is unbounded."""
    axes = _create_axes()
    edges = np.unique(np.geomspace(counts.min(), np.quantile(counts, 0.99), _BIN_COUNT).round().astype(int))
    labels = [f"{low}" if high == low + 1 else f"{low}-{high - 1}" for low, high in pairwise(edges)]
    axes.bar([*labels, f"{edges[-1]}+"], np.histogram(counts, [*edges, np.inf])[0], color=_BLUE)
    axes.yaxis.set(major_formatter=_COUNT_FORMAT, major_locator=ticker.MaxNLocator(5, integer=True))
    axes.tick_params("x", labelsize=8, labelrotation=30 if edges[-1] > 200 else 0)
    return _encode_svg(axes, "Ratings", y_label)


def plot_long_tail(per_item: np.ndarray) -> str:
    """Plot the cumulative share of the rating counts `per_item`, which are in descending order."""
    axes, shares = _create_axes(), np.linspace(0, 1, 201)
    totals = np.interp(shares * len(per_item), np.arange(len(per_item) + 1), np.append(0, np.cumsum(per_item)))
    axes.plot(shares, totals / totals[-1], color=_BLUE, linewidth=2)
    axes.plot([0, 1], [0, 1], color=_GREY, linestyle="--", linewidth=1)
    axes.set(xlim=(0, 1), ylim=(0, 1.02))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(ticker.PercentFormatter(1))
    return _encode_svg(axes, "Items, most rated first", "Share of ratings")


def plot_activity(counts: np.ndarray, edges: np.ndarray) -> str:
    """Plot the rating `counts` of the periods between consecutive datetime64 `edges`."""
    axes, locator = _create_axes(), dates.AutoDateLocator(minticks=3, maxticks=7)
    axes.stairs(counts, dates.date2num(edges), fill=True, color=_BLUE)
    axes.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator, show_offset=False))
    axes.yaxis.set(major_formatter=_COUNT_FORMAT, major_locator=ticker.MaxNLocator(5, integer=True))
    axes.margins(x=0)
    return _encode_svg(axes, y_label="Ratings")


def _create_axes(height: float = 2.2) -> Axes:
    """Avoids pyplot, whose global state belongs to the host application."""
    axes = Figure(figsize=(4.2, height), layout="constrained").subplots()
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(_GREY)
    axes.tick_params(colors=_TEXT_COLOUR, labelsize=9, length=0)
    axes.grid(axis="y", color=_GRID_COLOUR)
    axes.set_axisbelow(True)
    return axes


def _encode_svg(axes: Axes, x_label: str = "", y_label: str = "") -> str:
    axes.set_xlabel(x_label, color=_TEXT_COLOUR, fontsize=9)
    axes.set_ylabel(y_label, color=_TEXT_COLOUR, fontsize=9)
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(image := io.BytesIO(), format="svg", transparent=True)
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
