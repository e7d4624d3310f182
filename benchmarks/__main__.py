"""Prints each row beside its baseline, as Markdown. Run nothing else meanwhile."""

import argparse
import platform
import tempfile
from collections.abc import Sequence
from pathlib import Path

import torch

from benchmarks import model_rows, process_rows, ray_row, sae_row, synthetic
from benchmarks.bench import SIZES, Bench
from benchmarks.measure import Row
from unmirage.hardware import pick_device
from unmirage.samples import Sample
from unmirage.settings import ModelSettings, SplitSettings

ROWS = {
    "decode": model_rows.decode,
    "single": model_rows.single,
    "batch": model_rows.batch,
    "questions": model_rows.questions,
    "record": model_rows.recording,
    "trial": process_rows.trial,
    "caption": process_rows.caption,
    "memory": process_rows.memory,
    "sae": sae_row.sae,
    "stage": ray_row.stage,
}


def main(argv: Sequence[str] | None = None) -> list[Row]:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--data", type=Path, help="a COCO root; by default, random pictures")
    shapes = "or `random` for LLaVA-1.5-7B's shape, or `random-smolvlm` for SmolVLM-256M's"
    parser.add_argument("--model", default=ModelSettings.model, help=shapes)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--size", choices=SIZES, default="full")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--dtype", default="auto")
    args = parser.parse_args(argv)

    with tempfile.TemporaryDirectory() as folder:
        scratch, sizes, model = Path(folder), SIZES[args.size], args.model
        if model in synthetic.SHAPES:
            device = pick_device(args.device)
            model = synthetic.save_model(model, scratch / "model", device, args.size != "toy")
        samples = (
            _coco(args.data) if args.data else synthetic.save_pictures(scratch, sizes.pictures)
        )
        settings = ModelSettings(model, device=args.device, dtype=args.dtype)
        bench = Bench(settings, samples, sizes, scratch)
        _print_head(bench)
        rows = []
        for name in args.rows:
            for row in ROWS[name](bench):
                rows.append(row)
                _print_row(row)
    return rows


def _coco(root: Path) -> list[Sample]:
    from unmirage.datasets.splits import load_splits

    splits = load_splits(root, SplitSettings(train=500, test=400), seed=0)
    return splits.train + splits.tune + splits.test


def _print_head(bench: Bench) -> None:
    device, limits = bench.device, bench.limits
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine()
    print(
        f"{name}, {torch.get_num_threads()} threads, {bench.dtype}, torch {torch.__version__}: "
        f"{limits.flops / 1e9:,.0f} GFLOP/s, {limits.bandwidth / 1e9:,.0f} GB/s\n\n"
        f"| work | baseline | ours | theirs | ratio | of the limit | |\n|{'---|' * 7}"
    )


def _print_row(row: Row) -> None:
    times = (
        f"{value:,.{0 if value >= 100 else 2}f} {row.unit}" for value in (row.ours, row.theirs)
    )
    share = "" if row.share is None else f"{row.share:.0%}"
    cells = row.work, row.baseline, *times, f"{row.ratio:.2f}x", share, row.note
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
