"""The base class of the Displays, and their shared matplotlib operations."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike
lazy from matplotlib import pyplot
lazy from matplotlib.axes import Axes
lazy from matplotlib.legend import Legend
lazy from matplotlib.lines import Line2D

from skdeep._extras import require_extra

type Style = Mapping[str, Any]  # matplotlib properties by name

# Text properties that disable mathtext and TeX, so "$" and "_" render verbatim.
VERBATIM_TEXT: frozendict[str, Any] = frozendict(parse_math=False, usetex=False)
# In inches. At matplotlib's default 100 dpi, a README shows this width unscaled.
FIGURE_WIDTH = 8.0


class Display:
    """Base class that creates and stores ``ax_`` and ``figure_``."""

    def _prepare_axes(
        self,
        ax: Axes | None,
        title: str | None,
        xlabel: str,
        ylabel: str,
        figure_size: tuple[float, float] = (FIGURE_WIDTH, 4.5),
    ) -> Axes:
        """Label ``ax``, or the axes of a new figure of ``figure_size`` inches."""
        if ax is None:
            require_extra("plot", "matplotlib.pyplot")
            ax = pyplot.figure(figsize=figure_size, layout="constrained").add_subplot()
        ax.set(xlabel=xlabel, ylabel=ylabel)
        if title is not None:
            ax.set_title(title, **VERBATIM_TEXT)
        self.ax_, self.figure_ = ax, ax.figure
        return ax


def draw_line(
    ax: Axes, x: ArrayLike, y: ArrayLike, style: Style, **defaults: Any
) -> Line2D:
    """Draw one line; the properties in ``style`` override ``defaults``."""
    (line,) = ax.plot(x, y, **defaults)
    # Applied separately, so that an alias such as "lw" cannot conflict with a default.
    line.set(**style)
    return line


def extend_legend(ax: Axes, lines: Sequence[Line2D]) -> Legend:
    """Append ``lines`` to the legend of ``ax``, preserving its existing entries."""
    handles: list[Any] = list(lines)
    labels = [str(line.get_label()) for line in lines]
    if previous_legend := ax.get_legend():
        handles[:0] = previous_legend.legend_handles
        labels[:0] = [text.get_text() for text in previous_legend.get_texts()]
    # Labels are set after creation, because ax.legend omits those starting with "_".
    legend = ax.legend(handles, [""] * len(handles), ncols=1 + len(handles) // 13)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, **VERBATIM_TEXT)
    return legend
