"""The README's chart."""

COLOURS = ["#1565c0", "#90a4ae", "#cfd8dc"]


def bars(seconds: dict[str, dict[str, float]]) -> str:
    longest, y, shapes = max(max(times.values()) for times in seconds.values()), 0, []
    for title, times in seconds.items():
        y += 28
        shapes.append(f'<text x="12" y="{y - 4}" font-weight="bold">{title}</text>')
        for (name, time), colour in zip(times.items(), COLOURS, strict=True):
            width = 460 * time / longest
            shapes.append(f'<text x="12" y="{y + 14}">{name}</text>')
            shapes.append(f'<rect x="100" y="{y + 2}" width="{width:.0f}" height="15" fill="{colour}"/>')
            shapes.append(f'<text x="{106 + width:.0f}" y="{y + 14}">{time:.2f} s</text>')
            y += 19
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="630" height="{y + 12}" font-family="sans-serif" font-size="13">'
    return "\n".join([opening, '<rect width="100%" height="100%" fill="white"/>', *shapes, "</svg>\n"])
