"""Small static charts for report pages, as data URIs."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hilum.reports.page import data_uri

_STYLE: Any = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "text.parse_math": False,
}


class Chart:
    """Matplotlib `axes` to draw on, and the finished picture's `uri` once the block has ended."""

    axes: Any
    uri: str


@contextmanager
def chart(x_label: str, y_label: str, size_inches: tuple[float, float] = (7, 2.6)) -> Iterator[Chart]:
    import matplotlib  # Slow to import.
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=size_inches, layout="constrained")
        result = Chart()
        result.axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
        yield result
        buffer = io.BytesIO()
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    result.uri = data_uri(buffer.getvalue(), "image/svg+xml")


def line_chart(series: Mapping[str, tuple[ArrayLike, ArrayLike]], x_label: str, y_label: str) -> str:
    """One line for each named pair of x and y values. NaN leaves a gap."""
    with chart(x_label, y_label) as drawn:
        lines = [
            drawn.axes.plot(x, y, linewidth=1.3, marker="o" if np.size(x) == 1 else "")[0] for x, y in series.values()
        ]
        if len(lines) > 1:
            drawn.axes.legend(lines, list(series), loc="center left", bbox_to_anchor=(1, 0.5))
    return drawn.uri
