"""`caption --ray` and `check --ray`: any number of rows through every GPU, each once."""

import math
import secrets
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

from pyarrow import parquet

from unmirage.actors import pool
from unmirage.actors.cluster import connect
from unmirage.actors.crew import Crew
from unmirage.actors.jobs import KEY, RowTask
from unmirage.actors.meter import Meter
from unmirage.actors.receipts import Receipt, read_receipts, unfinished
from unmirage.claim import claim
from unmirage.datasets.splits import require_few_skipped
from unmirage.errors import UnmirageError
from unmirage.families import family_of
from unmirage.progress import say
from unmirage.run import FORMAT, digest, read_versioned
from unmirage.samples import Sample
from unmirage.storage import Place
from unmirage.weights import Checkpoint
from unmirage.workflows.config import RowsConfig
from unmirage.workflows.pipeline import lasting

# Parquet's readers pass over names that start with an underscore.
_SETTINGS, _SKIPPED, _WORK = "_job.json", "_skipped.json", "_work"


def out_folder(config: RowsConfig) -> Place:
    if config.out is None or (out := lasting(config.out)).is_file():
        raise UnmirageError("--ray writes a Parquet set: name its folder with --out")
    return out


def run_job(task: RowTask, samples: list[Sample], source: Place, config: RowsConfig) -> None:
    family_of(checkpoint := Checkpoint(config.model))
    task, out = replace(task, model=replace(task.model, model=checkpoint.pinned)), task.out
    with claim(out) as claimed:
        _require_same_job(out, digest([checkpoint.fingerprint, task.causes(), task.columns.id]))
        done = _keys_in(out)
        left = [sample for sample in samples if sample.id not in done]
        say(f"{len(samples):,} rows, of which {len(samples) - len(left):,} are done already")
        if todo := left[: config.limit]:
            with connect(config.cluster, config.device, (claimed, source)) as crew:
                receipts = _work_through(task, todo, config.cluster.shard_size, crew)
            _list_skipped(receipts, len(samples) - len(left) + len(todo), out)
            if len(todo) < len(left):
                say(_projection(receipts, len(left) - len(todo), crew))
        else:
            (out / _SKIPPED).delete()
    print(f"The rows are in {out}")


def _require_same_job(out: Place, key: str) -> None:
    if (out / _SETTINGS).exists():
        if read_versioned(out / _SETTINGS)["key"] != key:
            problem = "was made with another model, method or prompt"
            raise UnmirageError(f"{out} {problem}: give its settings, or name another --out")
    elif out.names("[!._]*"):
        raise UnmirageError(f"{out} already holds other files: name a new folder")
    else:
        (out / _SETTINGS).write_json({"format": FORMAT, "key": key})


def _keys_in(out: Place) -> set[str]:
    def keys(name: str) -> list[str]:
        try:
            with (out / name).open() as file:
                return parquet.ParquetFile(file).read([KEY])[KEY].to_pylist()
        except ValueError:
            say(f"{out / name} is damaged, so its rows are done again")
            (out / name).delete()
            return []

    with ThreadPoolExecutor() as readers:
        return {key for part in readers.map(keys, out.names("part-*.parquet")) for key in part}


def _work_through(task: RowTask, samples: list[Sample], size: int, crew: Crew) -> list[Receipt]:
    folder, meter = task.out / _WORK / secrets.token_hex(4), Meter.start()
    with meter.showing("rows", len(samples), "images"):
        shards = unfinished(samples, size, folder)
        pool.write_shards({"rows": (task, folder, shards)}, crew, meter)
    receipts = read_receipts(folder)
    folder.parent.delete()
    return receipts


def _list_skipped(receipts: list[Receipt], rows: int, out: Place) -> None:
    skipped = {key: why for receipt in receipts for key, why in receipt.skipped.items()}
    (out / _SKIPPED).write_json(skipped)
    if skipped:
        say(f"{len(skipped):,} images could not be read: {out / _SKIPPED} says why")
    require_few_skipped(skipped, rows, "cannot be read")


def _projection(receipts: list[Receipt], left: int, crew: Crew) -> str:
    seconds = sum(r.notes["seconds"] + r.notes["tower_seconds"] for r in receipts)
    each = seconds / sum(len(receipt.ids) for receipt in receipts)
    whole = timedelta(seconds=math.ceil(left * each / crew.workers))
    return (
        f"A row took {each:.3g} s, so the other {left:,} would take about {whole} on "
        f"{crew.workers} worker(s). The same command without --limit does them"
    )
