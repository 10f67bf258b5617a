"""Draws the chart of performance.md from that page's first table: python docs/figures/speed.py"""

import re
from pathlib import Path

HERE = Path(__file__).parent
LEFT, TOP, ROW, BAR, UNIT = 150, 34, 30, 11, 170
COLOURS = {"1": "#1f77b4", "2": "#ff9d3b"}


def speed_ups():
    """For each model, its speed-up by thread count."""
    page = (HERE.parent / "performance.md").read_text(encoding="utf-8")
    table = re.search(r"(^\|.*\n)+", page, re.MULTILINE)[0]
    found = {}
    for line in table.splitlines()[2:]:
        model, threads, *_, ratio = (cell.strip() for cell in line.strip("|").split("|"))
        found.setdefault(model, {})[threads] = float(ratio.removesuffix("×"))
    return found


def text(x, y, words, anchor="start"):
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}">{words}</text>'


def bar(x, y, width, colour):
    return f'<rect x="{x}" y="{y}" width="{width:.0f}" height="{BAR}" fill="{colour}"/>'


def draw():
    models, parts = speed_ups(), []
    longest = max(ratio for ratios in models.values() for ratio in ratios.values())
    width, bottom = round(LEFT + longest * UNIT + 50), TOP + ROW * len(models)
    for i, (threads, colour) in enumerate(COLOURS.items()):
        x, label = LEFT + 100 * i, f"{threads} thread{'s' * i}"
        parts += [bar(x, 10, BAR, colour), text(x + 16, 20, label)]
    for row, (model, ratios) in enumerate(models.items()):
        y = TOP + row * ROW
        parts.append(text(LEFT - 8, y + 15, model, "end"))
        for i, (threads, ratio) in enumerate(ratios.items()):
            top = y + i * (BAR + 1)
            parts.append(bar(LEFT, top, ratio * UNIT, COLOURS[threads]))
            parts.append(text(LEFT + ratio * UNIT + 4, top + 10, f"{ratio:.2f}×"))
    parts.append(f'<path d="M{LEFT + UNIT} {TOP - 4}V{bottom}" stroke="black"/>')
    parts.append(text(LEFT + UNIT, bottom + 14, "the fastest of the three runtimes", "middle"))
    size = f'width="{width}" height="{bottom + 24}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])


if __name__ == "__main__":
    (HERE / "speed.svg").write_text(draw(), encoding="utf-8")
