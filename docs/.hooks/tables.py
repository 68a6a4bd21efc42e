"""GitHub needs a bar in a table's code to be escaped, and removes the backslash. Python-Markdown leaves it in."""

import re

CELL = re.compile(r"<td[ >].*?</td>", re.DOTALL)


def on_page_content(html: str, **_: object) -> str:
    return CELL.sub(lambda cell: cell[0].replace("\\|", "|"), html)
