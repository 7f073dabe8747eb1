"""Progress bars for long operations, shown only in a terminal or a notebook."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

DELAY_SECONDS = 0.5


@contextmanager
def show_progress(description: str, total: int | None, unit: str) -> Iterator[Callable[[int], None]]:
    """Yield a callback that takes the number of newly completed units. The bar appears after `DELAY_SECONDS`."""
    is_interactive = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    start, completed, lock = time.monotonic(), 0, threading.Lock()
    bar: Progress | None = None

    def advance(increment: int) -> None:
        nonlocal bar, completed
        with lock:
            completed += increment
            if bar is None and is_interactive and time.monotonic() - start > DELAY_SECONDS:
                bar = _start_bar(description, total, unit)
            if bar is not None:
                bar.update(bar.task_ids[0], completed=completed)

    try:
        yield advance
    finally:
        if bar is not None:
            bar.stop()


def _start_bar(description: str, total: int | None, unit: str) -> Progress:
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.completed:,.0f} " + unit),
        TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task(description, total=total)
    bar.start()
    return bar
