"""Plot the speedups as a bar chart."""

from matplotlib.figure import Figure

from benchmarks.speed.comparison import FASTEST, SCIKIT_LEARN, SummaryEntry

_COLORS = {FASTEST: "#0072b2", SCIKIT_LEARN: "#e69f00"}


def plot_speedups(entries: list[SummaryEntry]) -> Figure:
    """Return a figure with one group of bars per task and one bar per baseline."""
    groups: dict[str, dict[str, float]] = {}
    for entry in entries:
        groups.setdefault(entry.task, {})[entry.baseline] = entry.value
    figure = Figure(figsize=(8, 1.3 + 0.36 * len(groups)), layout="constrained")
    ax, legend = figure.subplots(), {}
    for position, ratios in enumerate(groups.values()):
        for index, (baseline, ratio) in enumerate(ratios.items()):
            center = position + 0.42 * (index - (len(ratios) - 1) / 2)
            color = _COLORS.get(baseline, "#777777")
            bar = ax.barh(center, ratio - 1, 0.4, left=1, color=color)
            text = f"{ratio:.1f}x" if ratio >= 1 else f"{ratio:.2f}x"
            if baseline in _COLORS:
                legend[baseline] = bar[0]
            else:
                text += f" {baseline}"
            ax.text(1.04 * max(ratio, 1), center, text, va="center", fontsize=9)
    values = [entry.value for entry in entries if entry.value > 0]
    ax.set_xscale("log")
    ax.set_xlim(0.9 * min(1, *values), 3 * max(1, *values))
    ax.xaxis.set_major_formatter("{x:g}x")
    ax.tick_params(axis="x", which="minor", labelbottom=False)
    ax.axvline(1, color="black", linewidth=1)
    ax.set_yticks(range(len(groups)), list(groups))
    ax.set_ylim(len(groups) - 0.4, -0.6)
    ax.set_xlabel("Baseline time over skdeep's (above 1x, skdeep is faster)")
    ax.spines[["top", "right"]].set_visible(False)
    figure.legend(legend.values(), list(legend), loc="outside upper right", ncols=3)
    return figure
