"""One look for every progress bar, on a terminal and in a log."""

import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

EFFORT = Counter(seen=0, tokens=0)
"""What this process has put through its models. A batch's images all finish near its end."""


def progress_bar(title: str, total: int | None, unit: str, done: int = 0) -> tqdm:
    return tqdm(
        desc=f"{title:<16}",
        total=total,
        initial=done,
        unit=f" {unit}",
        smoothing=0,  # a batch finishes all at once, so only the overall rate means anything
        mininterval=0.2 if sys.stderr.isatty() else 30,
        maxinterval=60,
        miniters=0,
        dynamic_ncols=True,
    )


def advance(bar: tqdm, by: int, effort: Counter[str]) -> None:
    counts = (f"{count:,} {unit}" for unit, count in effort.items() if count)
    bar.set_postfix_str(", ".join(counts), refresh=False)
    bar.update(by)


@contextmanager
def every_second(update: Callable[[], object]) -> Iterator[None]:
    """Keeps a bar moving while this thread is at work."""
    stop = threading.Event()

    def repeat() -> None:
        while not stop.wait(1):
            update()

    (thread := threading.Thread(target=repeat, daemon=True)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join(5)


def say(message: str) -> None:
    """On standard error, which leaves standard output to a command's result."""
    print(message, file=sys.stderr, flush=True)
