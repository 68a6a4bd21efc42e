"""The progress bar, in a terminal or a notebook."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from html import escape

# Nothing is drawn for a run that ends sooner than this, and nothing is redrawn more often.
PAUSE_SECONDS = 0.25

type Show = Callable[[int], None]
# The bar of a program that runs us inside itself, such as R, whose console is neither a terminal nor a notebook.
HOST_BAR = ContextVar[Callable[[str, int, bool], AbstractContextManager[Show]] | None]("host_bar", default=None)


def _is_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


@contextmanager
def progress_bar(description: str, total: int, progress: bool | None) -> Iterator[Show]:
    """Yield a function that takes the number of steps done.

    With `progress=None` the bar shows only in a terminal or a notebook, and is cleared at the end. True shows it
    anywhere and leaves it.
    """
    host_bar, is_notebook = HOST_BAR.get(), _is_notebook()
    if not (
        host_bar or is_notebook or (sys.stderr is not None and sys.stderr.isatty()) if progress is None else progress
    ):
        yield lambda done: None
        return
    with (host_bar or (_notebook_bar if is_notebook else _terminal_bar))(description, total, bool(progress)) as draw:
        due, latest = time.monotonic() + PAUSE_SECONDS, 0

        def show(done: int) -> None:
            nonlocal due, latest
            latest = done
            if time.monotonic() >= due:
                due = time.monotonic() + PAUSE_SECONDS
                draw(done)

        yield show
        if progress:
            draw(latest)


@contextmanager
def _terminal_bar(description: str, total: int, stays: bool) -> Iterator[Show]:
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=not stays,
        redirect_stdout=False,
    )
    task = bar.add_task(description, total=total)

    def draw(done: int) -> None:
        bar.start()
        bar.update(task, completed=done, refresh=True)

    try:
        yield draw
    finally:
        if bar.live.is_started:
            bar.stop()


@contextmanager
def _notebook_bar(description: str, total: int, stays: bool) -> Iterator[Show]:
    """rich needs ipywidgets in a notebook; HTML's own progress element needs nothing."""
    from IPython.display import DisplayHandle

    handle, is_shown = DisplayHandle(), False

    def draw(done: int) -> None:
        nonlocal is_shown
        share = f"{done / max(total, 1):.0%}"
        html = f'{escape(description)} <progress value="{done}" max="{total}"></progress> {share}'
        bundle = {"text/html": html, "text/plain": f"{description} {share}"}
        (handle.update if is_shown else handle.display)(bundle, raw=True)
        is_shown = True

    try:
        yield draw
    finally:
        if is_shown and not stays:
            handle.update({"text/html": "", "text/plain": ""}, raw=True)
