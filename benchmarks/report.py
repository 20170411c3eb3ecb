"""Measurements as Markdown tables and as a plot."""

from pathlib import Path

Table = dict[str, dict[str, float]]  # by row, then by column

_PEERS = {"native": "stock", ".tflite": "LiteRT", ".onnx": "ONNX Runtime"}


def against_peers(times: Table) -> Table:
    """The native engine against the fastest stock route; other files against their engine's own."""
    stock = {route: row for route, row in times.items() if route.startswith("stock")}
    ratios: Table = {}
    for route, row in times.items():
        form, precision, *_ = route.split()
        if form in _PEERS:
            kind = "float32" if precision == "float32" else "int8"
            peers = [t for name, t in stock.items() if _PEERS[form] in name and kind in name]
            ratios[route] = {f: min(peer[f] for peer in peers) / own for f, own in row.items()}
    return ratios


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
    table = {route: row for route, row in table.items() if not route.startswith("limit")}
    features = ["generate", "score", "64 texts"]
    for axes, feature in zip(figure.subplots(1, 3, sharey=True), features, strict=True):
        colours = ["#a0a4ab" if route.startswith("stock") else "#2563eb" for route in table]
        bars = axes.barh(list(table), [row[feature] for row in table.values()], color=colours)
        axes.bar_label(bars, fmt=_figure, padding=2, fontsize=8)
        axes.set(title=feature, xlabel="µs a character", ylim=(len(table) - 0.4, -0.6))
        axes.margins(x=0.15)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)
