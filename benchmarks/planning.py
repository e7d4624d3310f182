"""The driver's memory and time to read and plan ShareGPT4V's 1.2 million records beside COCO.

python -m benchmarks.planning FOLDER writes made-up files of the real sizes there, once.
"""

import json
import random
import resource
import subprocess
import sys
import time
from pathlib import Path

RECORDS, TRAIN, VAL = 1_246_901, 118_287, 5_000
_FILES = 600_000
"""Images on disk besides COCO's, which the other records share."""


def write(folder: Path) -> None:
    dice, start = random.Random(0), 0
    words = ["".join(dice.choices("etaoinshrdlu", k=dice.randint(2, 8))) for _ in range(5000)]
    (folder / "coco/annotations").mkdir(parents=True)
    for split, count in ("train2017", TRAIN), ("val2017", VAL):
        ids, start = range(start, start + count), start + count
        images = [{"id": i, "file_name": f"{i:012}.jpg"} for i in ids]
        mask = {"segmentation": [[123.45] * 60], "category_id": 1}
        labels = {"instances": (mask, 7), "captions": ({"caption": " ".join(words[:10])}, 5)}
        for kind, (label, each) in labels.items():
            rows = [label | {"image_id": i} for i in ids for _ in range(each)]
            content = {
                "images": images,
                "annotations": rows,
                "categories": [{"id": 1, "name": "cat"}],
            }
            (folder / f"coco/annotations/{kind}_{split}.json").write_text(json.dumps(content))
        _touch(folder / "coco" / split, [f"{i:012}.jpg" for i in ids])
    _touch(folder / "sam", [f"{i}.jpg" for i in range(_FILES)])

    text = " ".join(dice.choices(words, k=3_000_000))
    with (folder / "records.json").open("w") as file:
        for i in range(RECORDS):
            at, image = dice.randrange(len(text) - 1000), f"sam/{i % _FILES}.jpg"
            caption = text[at : at + 950] + "’" * (i % 20 == 0)  # Python then takes twice the bytes
            turns = [
                {"from": "human", "value": "<image>\nDescribe."},
                {"from": "gpt", "value": caption},
            ]
            row = {
                "image": f"coco/train2017/{i:012}.jpg" if i < TRAIN else image,
                "conversations": turns,
            }
            file.write(("," if i else "[") + json.dumps(row, indent=2))
        file.write("]")


def _touch(folder: Path, names: list[str]) -> None:
    folder.mkdir()
    for name in names:
        (folder / name).touch()


def plan(folder: Path) -> None:
    """All that `sae-train` does on the driver, up to handing the blocks to Ray."""
    from unmirage.actors.pool import as_blocks, unfinished
    from unmirage.actors.tasks import Record
    from unmirage.datasets.shards import as_block
    from unmirage.workflows.config import Config
    from unmirage.workflows.pipeline import Pipeline
    from unmirage.workflows.sae_train import sharegpt4v_samples

    started, records = time.perf_counter(), str(folder / "records.json")
    config = Config(data=str(folder / "coco"), out=str(folder / "run"), sharegpt4v=records)
    with Pipeline(config) as pipeline:
        samples = pipeline.splits.train + sharegpt4v_samples(pipeline)
        stage = pipeline.stage_of("residuals", Record(pipeline.model, config.record), samples)
        shards = unfinished(samples, config.cluster.shard_size, stage.folder)
        blocks = [as_block("residuals", block) for block in as_blocks(shards, workers=32)]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{len(samples):,} samples, packed into {sum(b.nbytes for b in blocks):,} bytes")
    print(f"{time.perf_counter() - started:.0f} s, peak {peak:.2f} GiB")


if __name__ == "__main__":
    if (home := Path(sys.argv[1])).exists():
        plan(home)
    else:
        write(home)
        subprocess.run([sys.executable, "-m", __spec__.name, home], check=True)  # for a clean peak
