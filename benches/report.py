"""Turns the benchmarks' rows into tables and a chart.

A row is seven fields with tabs between them: an area, the work, spile's figure, the peer, its
figure, the unit, and the ratio that is the goal. Lower figures are better, and `-` is none. A row
whose work is `Floor: ` and that of another, with the same peer, is shown as that row's floor.
"""

import argparse
import math
import re
from dataclasses import dataclass
from html import escape
from pathlib import Path

FLOOR = "Floor: "


@dataclass(frozen=True)
class Row:
    work: str
    ours: float
    peer: str
    theirs: float | None
    unit: str
    goal: float | None

    @property
    def ratio(self) -> float:
        return (self.theirs or 0) / self.ours if self.ours > 0 else math.inf

    @property
    def is_met(self) -> bool:
        return self.ratio >= (self.goal or 0)


def read_rows(text: str) -> list[Row]:
    def number(field: str) -> float | None:
        return None if field == "-" else float(field)

    # Criterion's own report is among the lines.
    lines = [line.split("\t") for line in text.splitlines() if line.count("\t") == 6]
    return [
        Row(work, float(ours), peer, number(theirs), unit, number(goal))
        for _, work, ours, peer, theirs, unit, goal in lines
    ]


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def times(ratio: float) -> str:
    # Rounded down, so that a miss never prints as its goal.
    digits = 2 if ratio < 10 else 1 if ratio < 100 else 0
    return f"{math.floor(ratio * 10**digits) / 10**digits:,.{digits}f}×"


def table(heads: list[str], lines: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(heads, *lines, strict=True)]
    rule = ["-" * width for width in widths]
    return "".join(
        "| " + " | ".join(map(str.ljust, line, widths, strict=True)) + " |\n"
        for line in [heads, rule, *lines]
    )


def tables(rows: list[Row]) -> str:
    def alone(row: Row) -> list[str]:
        return [row.work, f"{figure(row.ours)} {row.unit}"]

    def compared(row: Row) -> list[str]:
        return [*alone(row), row.peer, f"{figure(row.theirs or 0)} {row.unit}", times(row.ratio)]

    def judged(row: Row) -> list[str]:
        floor = floors.get((FLOOR + row.work, row.peer))
        verdict = "met" if row.is_met else "missed"
        return [*compared(row), f"{row.goal:g}×", verdict, times(floor.ratio) if floor else ""]

    floors = {(row.work, row.peer): row for row in rows if row.work.startswith(FLOOR)}
    shown = {(FLOOR + row.work, row.peer) for row in rows if row.goal}
    rows = [row for row in rows if (row.work, row.peer) not in shown]
    heads = ["Work", "spile", "Peer", "Peer's", "Ratio", "Goal", "", "Floor"]
    sections = {
        "Goals": [judged(row) for row in rows if row.theirs and row.goal],
        "Other comparisons": [compared(row) for row in rows if row.theirs and not row.goal],
        "Other figures": [alone(row) for row in rows if not row.theirs],
    }
    return "\n".join(
        f"### {title}\n\n{table(heads[: len(lines[0])], lines)}"
        for title, lines in sections.items()
        if lines
    )


def chart(rows: list[Row]) -> str:
    """A bar for each goal, from 1× to the ratio on a logarithmic scale, and a tick at the goal."""
    rows = [row for row in rows if row.theirs and row.goal]
    top, pitch, width = 46, 20, 1080
    height = top + pitch * len(rows) + 8

    def x(ratio: float) -> int:
        return round(680 + 130 * math.log10(min(max(ratio, 0.1), 500)))

    def text(at: int, y: int, anchor: str, words: str) -> str:
        return f'<text x="{at}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}"'
        ' font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(
            width - 10,
            16,
            "end",
            "The peer's figure over spile's. The tick is the goal; orange misses it.",
        ),
    ]
    for ratio in (0.1, 1, 10, 100):
        parts.append(f'<path d="M{x(ratio)} {top - 4}V{height}" stroke="#ccc"/>')
        parts.append(text(x(ratio), top - 8, "middle", f"{ratio}×"))
    for index, row in enumerate(rows):
        y, colour = top + pitch * index + pitch // 2, "#2b7bba" if row.is_met else "#e69f00"
        parts += [
            text(x(0.1) - 8, y + 4, "end", f"{row.work} ({row.peer})"),
            f'<path d="M{x(1)} {y}H{x(row.ratio)}" stroke="{colour}" stroke-width="12"/>',
            f'<path d="M{x(row.goal or 1)} {y - 8}v16" stroke="black" stroke-width="2"/>',
            text(width - 10, y + 4, "end", times(row.ratio)),
        ]
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=Path)
    parser.add_argument("--page", type=Path, help="a page to put them in, with the chart beside it")
    arguments = parser.parse_args()
    rows = read_rows(arguments.rows.read_text())
    if not rows:
        parser.error(f"{arguments.rows} has no rows")
    if arguments.page is None:
        print(tables(rows), end="")
        return
    before, _, after = re.split(r"<!-- /?figures -->\n", arguments.page.read_text())
    arguments.page.write_text(f"{before}<!-- figures -->\n{tables(rows)}<!-- /figures -->\n{after}")
    arguments.page.with_suffix(".svg").write_text(chart(rows))


if __name__ == "__main__":
    main()
