"""The README's chart."""

import math

ROW, LABEL = 16, 345
# Pixels for each doubling of the lead.
DOUBLING = 32


def bars(leads: dict[str, float]) -> str:
    """Loads on the left and queries on the right, as bars from a line at which the systems are level."""
    queries = {title: lead for title, lead in leads.items() if title.startswith("TPC-H")}
    loads = {title: lead for title, lead in leads.items() if title not in queries}
    shapes, height = [], ROW * (max(len(loads), len(queries)) + 3)
    columns = [("Loads, against the faster peer", loads, 12, LABEL), ("Queries, against DuckDB", queries, 500, 680)]
    for heading, rows, left, level in columns:
        shapes.append(f'<text x="{left}" y="20" font-weight="bold">{heading}</text>')
        for place, (title, lead) in enumerate(rows.items()):
            y, width = ROW * (place + 2), DOUBLING * math.log2(lead)
            colour = "#1565c0" if lead >= 1 else "#c62828"
            box = f'x="{level + min(width, 0):.0f}" y="{y + 2}" width="{abs(width):.0f}" height="{ROW - 3}"'
            shapes.append(f'<text x="{left}" y="{y + 13}">{title}</text><rect {box} fill="{colour}"/>')
            shapes.append(f'<text x="{level + max(width, 0) + 4:.0f}" y="{y + 13}">{lead:.2f}</text>')
        shapes.append(f'<path d="M{level} {2 * ROW}v{ROW * len(rows)}" stroke="black"/>')
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="790" height="{height}" font-family="sans-serif" font-size="12">'
    return "\n".join([opening, '<rect width="100%" height="100%" fill="white"/>', *shapes, "</svg>\n"])
