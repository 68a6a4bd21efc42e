"""The progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(description: str, total: int, progress: bool | None) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes the number of iterations done."""
    yield lambda done: None
