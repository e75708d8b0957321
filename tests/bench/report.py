"""The benchmark's output: Markdown tables, and the figures that have a bar to meet."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    """A measured ratio, and the most that it may be."""

    work: str
    measure: str
    ratio: float
    bar: float


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    print(f"\n{title}\n")
    for row in (header, ["-" * width for width in widths], *rows):
        print(f"| {' | '.join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))} |", flush=True)


def print_figures(figures: Sequence[Figure]) -> None:
    rows = [[f.work, f.measure, f"{f.ratio:.3g}", f"{f.bar:.2f}", "yes" if f.ratio <= f.bar else "NO"] for f in figures]
    print_table("Figures", ["Work", "Measure", "Ratio", "Bar", "Met"], rows)


def mebibytes(size: int) -> str:
    return f"{size / 2**20:.0f}"
