"""A bar chart as SVG text."""

COLOURS = ["#5b3fd6", "#b3a3f5", "#8a94a6", "#c3c9d4", "#e08a2e"]
WIDTH, LEFT, TOP, BAR, GAP, LONGEST = 780, 260, 60, 12, 12, 460


def bar_chart(title: str, series: list[str], groups: dict[str, list[float]]) -> str:
    """Draw a group of bars for each name, on one linear scale."""
    series = series[: len(next(iter(groups.values())))]
    scale = LONGEST / max(map(max, groups.values()))
    pitch = len(series) * BAR + GAP
    height = TOP + len(groups) * pitch
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" '
        'font-family="sans-serif" font-size="12">',
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
        f'<text x="{LEFT}" y="20" font-size="14" font-weight="bold">{title}</text>',
    ]
    for index, name in enumerate(series):
        x = WIDTH - (len(series) - index) * 130
        parts.append(f'<rect x="{x}" y="32" width="12" height="12" fill="{COLOURS[index]}"/>')
        parts.append(f'<text x="{x + 17}" y="42">{name}</text>')
    for number, (name, values) in enumerate(groups.items()):
        top = TOP + number * pitch
        parts.append(f'<text x="{LEFT - 8}" y="{top + (pitch - GAP) / 2 + 4}" text-anchor="end">{name}</text>')
        for index, value in enumerate(values):
            y = top + index * BAR
            length = value * scale
            parts.append(f'<rect x="{LEFT}" y="{y}" width="{length:.1f}" height="{BAR - 1}" fill="{COLOURS[index]}"/>')
            parts.append(f'<text x="{LEFT + length + 4:.1f}" y="{y + 10}" font-size="11">{value:.0f}</text>')
    return "\n".join([*parts, "</svg>\n"])
