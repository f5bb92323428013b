"""Truncate layer names and select the ticks that fit on an axis."""

from collections.abc import Sequence
from itertools import chain, takewhile
from math import ceil

lazy from matplotlib import rcParams
lazy from matplotlib.axis import Axis
lazy from matplotlib.font_manager import FontProperties

from skdeep.plotting._display import VERBATIM_TEXT

_MAX_NAME_LENGTH = 24
_ELLIPSIS = "\N{HORIZONTAL ELLIPSIS}"
_CHARACTER_WIDTH, _LINE_HEIGHT = 0.6, 1.6  # in units of the font size


def truncate_names(names: Sequence[str]) -> list[str]:
    """Truncate long names to a distinguishing substring, often a layer index."""
    names = [str(name) for name in names]
    long_names = [name for name in names if len(name) > _MAX_NAME_LENGTH]
    # A long common suffix distinguishes nothing, so only 4 characters of it are kept.
    columns = zip(*map(reversed, long_names), strict=False)
    suffix_length = len([*takewhile(lambda column: len(set(column)) == 1, columns)])
    has_long_suffix = len(long_names) > 1 and suffix_length > _MAX_NAME_LENGTH // 2
    drop_count = suffix_length - 4 if has_long_suffix else 0
    truncated = {name: _truncate(name, len(name) - drop_count) for name in long_names}
    if len(set(truncated.values())) < len(truncated):
        return [
            f"{index}: {truncated[name]}" if name in truncated else name
            for index, name in enumerate(names)
        ]
    return [truncated.get(name, name) for name in names]


def set_layer_ticks(axis: Axis, labels: Sequence[str]) -> None:
    """Label as many of the positions 0, 1, 2, ... as fit without overlap."""
    is_horizontal = axis is axis.axes.xaxis
    font_size = FontProperties(size=rcParams["xtick.labelsize"]).get_size_in_points()
    extent = axis.axes.get_window_extent()
    pixel_length = extent.width if is_horizontal else extent.height
    axis_length = pixel_length * 72 / axis.axes.figure.dpi / font_size
    lines = [label.split("\n") for label in labels]
    properties = dict(VERBATIM_TEXT)
    spacing = _LINE_HEIGHT * max(map(len, lines))
    total_width = len(labels) * _CHARACTER_WIDTH * max(map(len, chain(*lines)))
    if is_horizontal and total_width > axis_length:
        properties |= {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        spacing *= 1.4
    # The layout engine later shrinks the axis for rotated labels or a colorbar.
    step = ceil(len(labels) * spacing / (0.8 * axis_length)) if len(labels) > 6 else 1
    indices = list(range(0, len(labels), step))
    if len(indices) > 1:
        indices[-1] = len(labels) - 1
    axis.set_ticks(indices, [labels[index] for index in indices], **properties)


def _truncate(name: str, end: int) -> str:
    start = max(end - _MAX_NAME_LENGTH, 0)
    return _ELLIPSIS * (start > 0) + name[start:end] + _ELLIPSIS * (end < len(name))
