"""Draws figures as an SVG bar chart. Their bars differ, so each is drawn as its distance from its own."""

import math
from collections.abc import Sequence
from html import escape

from bench.report import Figure, digits

WIDTH, ROW, TOP, MARGIN = 900, 24, 62, 14
MEASURES, CENTRE, RATIOS = 270, 606, 756
# The axis is logarithmic, and ends at eight times either way.
DOUBLINGS, DOUBLING = 3, 42
# The background is its own, since a page's colours need not be those that the reader's system prefers.
STYLE = """
text { font: 12px system-ui, sans-serif; fill: #1f2328 } .page { fill: #fff } .quiet { fill: #59636e }
.grid { stroke: #d1d9e0 } .bar { stroke: #1f2328 } .met { fill: #0969da } .missed { fill: #bc4c00 }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .page { fill: #0d1117 } .quiet { fill: #9198a1 }
  .grid { stroke: #3d444d } .bar { stroke: #f0f6fc } .met { fill: #4493f8 } .missed { fill: #f0883e }
}
"""


def draw(figures: Sequence[Figure]) -> str:
    bottom = TOP + ROW * len(figures)
    title = f"Calve meets {sum(figure.is_met for figure in figures)} of {len(figures)} bars"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + MARGIN}" width="{WIDTH}" role="img">',
        f"<title>{title}</title><style>{STYLE}</style>",
        '<rect class="page" width="100%" height="100%" rx="6"/>',
        _text(MARGIN, 28, title),
        _text(CENTRE - 10, 28, "← worse than the bar", "missed", "end"),
        _text(CENTRE + 10, 28, "better than the bar →", "met"),
        _text(RATIOS, TOP - 10, "Ratio, and its bar", "quiet"),
    ]
    for step in range(-DOUBLINGS, DOUBLINGS + 1):
        x = CENTRE + step * DOUBLING
        parts.append(f'<path class="{"grid" if step else "bar"}" d="M{x} {TOP - 4}V{bottom}"/>')
        times = f"{'≥' if abs(step) == DOUBLINGS else ''}{2 ** abs(step)}×"
        parts.append(_text(x, TOP - 10, times if step else "bar", "quiet", "middle"))
    for n, figure in enumerate(figures):
        parts += _row(figure, TOP + n * ROW)
    return "\n".join([*parts, "</svg>\n"])


def _row(figure: Figure, top: int) -> list[str]:
    kind, line = "met" if figure.is_met else "missed", top + 16
    parts = [
        _text(MARGIN, line, figure.work),
        _text(MEASURES, line, figure.measure, "quiet"),
        _text(RATIOS, line, digits(figure.ratio), kind),
        _text(RATIOS + 56, line, figure.bound, "quiet"),
    ]
    if figure.fault:
        return [*parts, _text(CENTRE - 6, line, "a query failed", kind, "end")]
    doublings = math.log2(figure.ratio / figure.bar) if figure.ratio else -math.inf
    length = max(2, DOUBLING * min(abs(doublings), DOUBLINGS))
    left = CENTRE if figure.is_met else CENTRE - length
    return [*parts, f'<rect class="{kind}" x="{left:.1f}" y="{top + 5}" width="{length:.1f}" height="14"/>']


def _text(x: int, y: int, text: str, kind: str = "", anchor: str = "start") -> str:
    return f'<text x="{x}" y="{y}" class="{kind}" text-anchor="{anchor}">{escape(text, quote=False)}</text>'
