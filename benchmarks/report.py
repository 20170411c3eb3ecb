"""Measurements as Markdown tables and as a plot."""

from pathlib import Path

Table = dict[str, dict[str, float]]  # by row, then by column


def _figure(value: float | None) -> str:
    if value is None:
        return "–"
    return f"{value:,.{0 if abs(value) >= 100 else 1 if abs(value) >= 1 else 2}f}"


def markdown(table: Table) -> str:
    columns = list(dict.fromkeys(column for row in table.values() for column in row))
    lines = [["", *columns], ["---", *["--:"] * len(columns)]]
    lines += [[name, *(_figure(row.get(c)) for c in columns)] for name, row in table.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def plot(table: Table, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4), layout="constrained")
    features = ["generate", "score", "64 texts"]
    for axes, feature in zip(figure.subplots(1, 3, sharey=True), features, strict=True):
        colours = ["#a0a4ab" if route.startswith("stock") else "#2563eb" for route in table]
        bars = axes.barh(list(table), [row[feature] for row in table.values()], color=colours)
        axes.bar_label(bars, fmt=_figure, padding=2, fontsize=8)
        axes.set(title=feature, xlabel="µs a character", ylim=(len(table) - 0.4, -0.6))
        axes.margins(x=0.15)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)
