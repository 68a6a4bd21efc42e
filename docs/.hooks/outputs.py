"""Runs each page's Python as a notebook would, and puts under a block what it prints and its last value."""

import ast
import contextlib
import html
import io
import re
import tempfile
import textwrap
from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

# A block marked `py` is only an illustration, and is not run.
BLOCK = re.compile(r"^```python\n(.*?)^```\n", re.MULTILINE | re.DOTALL)
SCREEN_DPI = 100
MOST_ROWS = 14
LONGEST_TABLE_LINE = 200  # anything longer is prose


def run_block(code: str, namespace: dict[str, Any]) -> tuple[str, Any]:
    """Return what the code prints, and the value of its last statement if that is an expression."""
    module = ast.parse(code)
    last = module.body.pop() if isinstance(module.body[-1], ast.Expr) else None
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile(module, "<page>", "exec"), namespace)
        value = eval(compile(ast.Expression(last.value), "<page>", "eval"), namespace) if last else None
    return printed.getvalue(), value


def as_text(value: Any) -> str:
    if isinstance(value, pd.Series):
        value = value.to_frame(value.name or "")
    if isinstance(value, pd.DataFrame):
        return value.to_string(max_rows=MOST_ROWS, float_format=short_number)
    return "" if value is None else str(value)


def short_number(number: float) -> str:
    return f"{number:.0f}" if abs(number) >= 100 else f"{number:.2f}"


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    namespace: dict[str, Any] = {"__name__": page.file.name}

    def outputs(block: re.Match[str]) -> Iterator[str]:
        printed, value = run_block(block[1], namespace)
        is_picture = isinstance(value, Figure)
        if text := (printed + ("" if is_picture else as_text(value))).rstrip():
            lines = [textwrap.fill(line, 110) if len(line) > LONGEST_TABLE_LINE else line for line in text.split("\n")]
            yield f'<pre class="output"><code>{html.escape("\n".join(lines))}</code></pre>'
        if is_picture:
            picture = io.BytesIO()
            value.savefig(picture, format="png", dpi=1.5 * SCREEN_DPI)
            path = f"pictures/{page.file.name}-{markdown.count('\n', 0, block.start()) + 1}.png"
            files.append(File.generated(config, path, content=picture.getvalue()))
            width = round(value.get_figwidth() * SCREEN_DPI)
            yield f"[![The picture that this code draws]({path}){{ width={width} }}]({path})"

    # The pages write files of their own, such as saved fits.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, contextlib.chdir(folder):
        return BLOCK.sub(lambda block: "\n\n".join([block[0], *outputs(block)]) + "\n", markdown)
