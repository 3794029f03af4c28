"""Draws the first table of docs/performance.md, so that its figures are written only there.

python -m benchmarks.chart
"""

from __future__ import annotations

import math
import re
from pathlib import Path

from matplotlib.figure import Figure

_DOCS = Path(__file__).parents[1] / "docs"
# Each is the fastest of some columns, in any precision.
_SERIES = {
    "texelnet, on the GPU": ("#1261a0", "o", ["texelnet frame"]),
    "texelnet, NumPy in and out": ("#7cb9e8", "o", ["texelnet array"]),
    "Fastest portable peer, NumPy in and out": ("#555555", "s", ["ncnn", "WebGPU", "ORT CPU"]),
    "PyTorch on tensor cores, on the GPU": ("#e4572e", "D", ["PyTorch eager", "PyTorch compiled"]),
}


def table() -> list[dict[str, str]]:
    lines = re.findall(r"(?m)(?:^\|.*\n)+", (_DOCS / "performance.md").read_text("utf-8"))[0].splitlines()
    header, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in lines)
    return [dict(zip(header, row, strict=True)) for row in rows]


def fastest(row: dict[str, str], columns: list[str]) -> float:
    return min((float(time) for column in columns for time in re.findall(r"[\d.]+", row[column])), default=math.nan)


def main() -> None:
    rows, figure = table(), Figure(figsize=(9, 4.6), layout="constrained")
    axes = figure.subplots()
    for label, (colour, marker, columns) in _SERIES.items():
        times = [fastest(row, columns) for row in rows]
        axes.plot(times, [row["Case"] for row in rows], marker, color=colour, label=label, alpha=0.9)
    axes.set(xscale="log", xlabel="Milliseconds, in the faster precision")
    axes.set_xticks(ticks := [0.3, 1, 3, 10, 30, 100], map(str, ticks))
    axes.invert_yaxis()
    axes.grid(color="#e0e0e0")
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(_DOCS / "images" / "speed.png", dpi=110)


if __name__ == "__main__":
    main()
