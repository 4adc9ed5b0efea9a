"""Draws rate against frame size. It is plain SVG, since a GPU host may have no packages."""

import math
from html import escape

WIDTH, HEIGHT = 640, 400
LEFT, RIGHT, TOP, BOTTOM = 70, 610, 90, 345
LINES = {
    "gbps": ("gpuwire, without loss", 'stroke="#1f6fb2"'),
    "ceiling": ("PCIe read ceiling", 'stroke="#b2451f" stroke-dasharray="7 4"'),
}


def text(x: float, y: float, words: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def line(points: list[tuple[float, float]], style: str) -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{path}" fill="none" {style}/>'


def tick_step(highest: float) -> float:
    power = 10.0 ** math.floor(math.log10(highest / 5))
    return next(power * factor for factor in (1, 2, 5, 10) if highest / (power * factor) <= 6)


def draw(hardware: str, points: list[dict[str, float]]) -> str:
    """Each point has `size` and `gbps`, and perhaps `ceiling`. There are at least two."""
    keys = [key for key in LINES if key in points[0]]
    highest = max(point[key] for point in points for key in keys)
    step = tick_step(highest)
    ticks = math.ceil(highest / step)
    least, most = points[0]["size"], points[-1]["size"]

    def x_of(size: float) -> float:
        return LEFT + (RIGHT - LEFT) * math.log(size / least, most / least)

    def y_of(gbps: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * gbps / (ticks * step)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(WIDTH / 2, 20, "basic, from rings in host memory, with no NIC on the bus"),
        text(WIDTH / 2, 38, hardware),
        text(LEFT - 8, TOP - 18, "Gbit/s", "end"),
        text((LEFT + RIGHT) / 2, HEIGHT - 12, "Frame size, bytes"),
    ]
    for gbps in (tick * step for tick in range(ticks + 1)):
        parts.append(line([(LEFT, y_of(gbps)), (RIGHT, y_of(gbps))], 'stroke="#ddd"'))
        parts.append(text(LEFT - 8, y_of(gbps) + 4, f"{gbps:g}", "end"))
    parts += [text(x_of(point["size"]), BOTTOM + 20, f"{point['size']:g}") for point in points]
    for index, key in enumerate(keys):
        name, style = LINES[key][0], f'stroke-width="2" {LINES[key][1]}'
        places = [(x_of(point["size"]), y_of(point[key])) for point in points]
        x = LEFT + 60 + 220 * index
        parts += [line(places, style), line([(x, 66), (x + 30, 66)], style)]
        parts.append(text(x + 38, 70, name, "start"))
        parts += [f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" fill="#444"/>' for x, y in places]
    return "\n".join([*parts, "</svg>\n"])
