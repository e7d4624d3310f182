"""The rows that time whole processes."""

import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import torch

from benchmarks.bench import Bench
from benchmarks.measure import Process, Row, python, race, seconds
from benchmarks.model_rows import agreement
from unmirage.methods.save import steer


def caption(bench: Bench) -> Iterator[Row]:
    count, sizes = bench.sizes.captioned, bench.sizes
    floor = bench.floor(count, count * bench.costs.prompt, sizes.tokens, count)
    paths, batch = bench.paths(count), sizes.batch_sizes[0]
    bench.unload()
    found: dict[str, Any] = {}

    def ours() -> float:
        empty = {"UNMIRAGE_CACHE": tempfile.mkdtemp(dir=bench.scratch)}
        with patch.dict(os.environ, empty):
            process = _unmirage(bench, paths, sizes.tokens)
        found["ours"] = [json.loads(line)["caption"] for line in process.output.splitlines()]
        return process.seconds

    def script(name: str, timed: int, batch: int) -> float:
        time, found[name] = _script(bench, paths, timed, batch)
        return time

    timers = {
        "ours": ours,
        "`generate`, one at a time": lambda: script("one", sizes.one_by_one, 1),
        f"`generate`, batch {batch}": lambda: script("batched", batch, batch),
    }
    times = race(sizes.long_repeats, timers)
    time, work = times.pop("ours"), f"`unmirage caption`, {count} images"
    for (baseline, theirs), name in zip(times.items(), ("one", "batched"), strict=True):
        note = agreement(found["ours"], found[name])
        yield Row(work, baseline, "s", time, theirs, floor / time, note)


def trial(bench: Bench) -> Iterator[Row]:
    """A search keeps its model and its vision features. A paper's script starts again."""
    count, paths = bench.sizes.captioned, bench.paths(bench.sizes.captioned)
    floor = bench.floor(0, count * bench.costs.prompt, bench.sizes.tokens, count)
    engine = bench.warm(paths)
    layer, width = engine.decoder.depth * 3 // 4, engine.family.decoder.config.hidden_size
    shift = torch.randn(width, generator=torch.Generator().manual_seed(0))
    method = steer(layer, shift.to(engine.device))
    steering = {"layer": layer, "shift": shift.tolist()}
    found: dict[str, Any] = {}

    def ours() -> None:
        found["ours"] = [answer.text for answer in engine.map(method.answer, paths)]

    def theirs() -> float:
        time, found["theirs"] = _script(bench, paths, bench.sizes.one_by_one, 1, steering)
        return time

    times = race(bench.sizes.long_repeats, {"ours": lambda: seconds(ours), "theirs": theirs})
    work, note = f"a steering trial, {count} images", agreement(found["ours"], found["theirs"])
    yield Row(work, "a hook on `generate`", "s", *times.values(), floor / times["ours"], note)


def memory(bench: Bench) -> Iterator[Row]:
    """Short captions and cached features keep this quick: neither holds memory across images."""
    few, many = bench.sizes.memory
    bench.warm(bench.paths(many))
    bench.unload()
    runs = [
        [_unmirage(bench, bench.paths(count), min(8, bench.sizes.tokens)) for count in (many, few)]
        for _ in range(bench.sizes.long_repeats)
    ]
    peaks = [median(run[side].peak_gib for run in runs) for side in (0, 1)]
    note = " and ".join(f"{median(run[side].seconds for run in runs):.0f} s" for side in (0, 1))
    yield Row(f"peak memory, {many} images", f"{few} images", "GiB", peaks[0], peaks[1], note=note)


def _unmirage(bench: Bench, paths: list[str], tokens: int) -> Process:
    flags = [f"--{name}={value}" for name, value in bench.stock_settings.items()]
    return python(
        "-m", "unmirage", "caption", *paths, *flags, "--method=base", f"--max-new-tokens={tokens}"
    )


def _script(
    bench: Bench, paths: list[str], timed: int, batch: int, steer: Any = None
) -> tuple[float, list[str]]:
    """Runs the first `timed` images. Its start-up counts once, and its loop is scaled to all."""
    job = {"model": bench.stock_settings, "paths": paths[:timed], "prompt": bench.settings.prompt}
    job |= {"tokens": bench.sizes.tokens, "batch": batch, "steer": steer}  # type: ignore[dict-item]
    (file := bench.scratch / "job.json").write_text(json.dumps(job))
    process = python(Path(__file__).with_name("stock.py"), file)
    result = json.loads(process.output)
    untimed = len(paths) / len(result["captions"]) - 1
    return process.seconds + untimed * result["seconds"], result["captions"]
