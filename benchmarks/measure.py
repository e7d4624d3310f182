"""Clocks, and the machine's own limits to hold them against."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import median
from typing import Any

import psutil
import torch


@dataclass(frozen=True)
class Row:
    work: str
    baseline: str
    unit: str
    ours: float
    theirs: float
    """Both in `unit`, where a rate has a slash and anything else is a cost."""
    share: float | None = None
    """Of the machine's limit: the least time that the work could take, over ours."""
    note: str = ""

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs if "/" in self.unit else self.theirs / self.ours


@dataclass(frozen=True)
class Limits:
    flops: float
    bandwidth: float
    """Bytes read in a second."""

    @classmethod
    def measure(cls, device: torch.device, dtype: torch.dtype, side: int) -> "Limits":
        matrix = torch.randn(side, side, device=device, dtype=dtype)
        block = torch.ones(32 * side**2, device=device)
        product, read = (
            min(seconds(work) for _ in range(12)) for work in (lambda: matrix @ matrix, block.sum)
        )
        return cls(2 * side**3 / product, block.nbytes / read)


def now() -> float:
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()
    return time.perf_counter()


def seconds(work: Callable[[], object]) -> float:
    started = now()
    work()
    return now() - started


def race(repeats: int, timers: Mapping[str, Callable[[], float]]) -> dict[str, float]:
    """Each timer's median. They take turns, so that a slow spell of the machine hits all alike."""
    rounds = [{name: timer() for name, timer in timers.items()} for _ in range(repeats)]
    return {name: median(times[name] for times in rounds) for name in timers}


@dataclass(frozen=True)
class Process:
    seconds: float
    peak_gib: float
    output: str


def python(*words: Any) -> Process:
    """Memory is sampled, since the kernel's own peak would start from this process's."""
    started, command, peak = now(), [sys.executable, *map(str, words)], 0
    with tempfile.TemporaryFile("w+") as output, psutil.Popen(command, stdout=output) as process:
        while not psutil.wait_procs([process], timeout=0.1)[0]:
            peak = max(peak, process.memory_info().rss)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        output.seek(0)
        return Process(now() - started, peak / 2**30, output.read())
