"""The benchmark's output: Markdown tables, and the figures that have a bar to meet."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path


@dataclass(frozen=True)
class Figure:
    """A measured ratio, and the most that it may be, or with `floor` the least."""

    work: str
    measure: str
    ratio: float
    bar: float
    floor: bool = False
    # Why the bar is missed whatever the ratio is.
    fault: str = ""

    @property
    def is_met(self) -> bool:
        return not self.fault and (self.ratio >= self.bar if self.floor else self.ratio <= self.bar)

    @property
    def bound(self) -> str:
        return f"at {'least' if self.floor else 'most'} {self.bar:g}"


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    print(f"\n{title}\n")
    for row in (header, ["-" * width for width in widths], *rows):
        print(f"| {' | '.join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))} |", flush=True)


def print_figures(figures: Sequence[Figure]) -> None:
    rows = [
        [f.work, f.measure, digits(f.ratio), f.bound, "yes" if f.is_met else f"NO: {f.fault}" if f.fault else "NO"]
        for f in figures
    ]
    print_table("Figures", ["Work", "Measure", "Ratio", "Bar", "Met"], rows)


def save(file: Path, parts: dict[str, list[Figure]]) -> None:
    file.write_text(json.dumps({part: list(map(asdict, each)) for part, each in parts.items()}, indent=1) + "\n")


def load(file: Path) -> dict[str, list[Figure]]:
    return {part: [Figure(**fields) for fields in each] for part, each in json.loads(file.read_text()).items()}


def digits(ratio: float) -> str:
    return f"{ratio:.3g}" if ratio < 100 else f"{ratio:.0f}"


def mebibytes(size: float) -> str:
    return f"{size / 2**20:.0f}"
