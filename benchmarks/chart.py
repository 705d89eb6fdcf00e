"""Draws each row's speed against its fastest peer."""

import matplotlib.pyplot as plt
from report import FASTEST, speed_ratios


def save(tables, path):
    """`tables` maps a title to its rows."""
    ratios = {
        title: {row.name: found[FASTEST] for row in rows if (found := speed_ratios(row))}
        for title, rows in tables.items()
    }
    heights = [len(table) + 2 for table in ratios.values()]
    figure, panels = plt.subplots(
        len(ratios),
        figsize=(7, 0.17 * sum(heights) + 1),
        height_ratios=heights,
        sharex=True,
        squeeze=False,
        layout="constrained",
    )
    for panel, (title, table) in zip(panels[:, 0], ratios.items()):
        names = sorted(table, key=table.get)
        colours = ["tab:blue" if table[name] >= 1 else "tab:red" for name in names]
        bars = panel.barh(names, [table[name] - 1 for name in names], left=1, color=colours)
        panel.bar_label(bars, [f"{table[name]:.1f}x" for name in names], padding=2, fontsize=7)
        panel.axvline(1, color="black", linewidth=0.6)
        panel.set(xscale="log", xlim=(0.4, 1000))
        panel.set_title(title, loc="left", fontsize=9)
        panel.tick_params(labelsize=7)
        panel.margins(y=0.02)
    panels[-1, 0].set_xlabel("The fastest peer's time over Volte's", fontsize=8)
    figure.savefig(path, dpi=100)
