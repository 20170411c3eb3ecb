"""Measurements as Markdown tables and as a plot."""

from pathlib import Path

Table = dict[str, dict[str, float]]  # by row, then by column

MAIN_FEATURES = ["generate", "score", "64 texts"]

_ENGINES = {".tflite": "LiteRT", ".onnx": "ONNX Runtime"}

LEGEND = (
    "In brackets: times as fast as the fastest stock route; then, for .tflite and .onnx, as the "
    "stock route on the same engine (in float32, for a float32 file)."
)


def speedups(times: Table, route: str, feature: str) -> list[float]:
    """The ratios that LEGEND describes. Only our own files have any."""
    if route.startswith(("stock", "limit")):
        return []
    stock = {name: row[feature] for name, row in times.items() if name.startswith("stock")}
    peers = [list(stock)]
    for suffix, engine in _ENGINES.items():
        if suffix in route:
            kind = f"{engine} float32" if "float32" in route else engine
            peers.append([name for name in stock if kind in name])
    return [min(stock[name] for name in names) / times[route][feature] for names in peers]


def _figure(value: float | None) -> str:
    if value is None:
        return "–"
    return f"{value:,.{0 if abs(value) >= 100 else 1 if abs(value) >= 1 else 2}f}"


def markdown(table: Table, with_speedups: bool = False) -> str:
    def cell(route: str, column: str) -> str:
        value = table[route].get(column)
        ratios = speedups(table, route, column) if with_speedups and value else []
        # Two decimals near 1, where rounding could hide that we are the slower.
        shown = ", ".join(f"{ratio:.{2 if ratio < 2 else 1}f}x" for ratio in ratios)
        return _figure(value) + (f" ({shown})" if shown else "")

    columns = list(dict.fromkeys(column for row in table.values() for column in row))
    lines = [["", *columns], ["---", *["--:"] * len(columns)]]
    lines += [[route, *(cell(route, column) for column in columns)] for route in table]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def plot(table: Table, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4), layout="constrained")
    table = {route: row for route, row in table.items() if not route.startswith("limit")}
    for axes, feature in zip(figure.subplots(1, 3, sharey=True), MAIN_FEATURES, strict=True):
        colours = ["#a0a4ab" if route.startswith("stock") else "#2563eb" for route in table]
        bars = axes.barh(list(table), [row[feature] for row in table.values()], color=colours)
        axes.bar_label(bars, fmt=_figure, padding=2, fontsize=8)
        axes.set(title=feature, xlabel="µs a character", ylim=(len(table) - 0.4, -0.6))
        axes.margins(x=0.15)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)
