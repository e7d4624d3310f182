"""The actors' task that needs CLIP and no vision-language model."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor

from unmirage.actors.receipts import Shard, Task, Written
from unmirage.hardware import pick_device
from unmirage.images import load_image
from unmirage.reward.clip import Backbone
from unmirage.run import Stage


@dataclass
class Embed(Task):
    """Puts a shard's images and labelled phases through the frozen CLIP towers, once."""

    labels: Stage
    backbone: str
    device: str
    suffix = "safetensors"

    def causes(self) -> object:
        return self.labels.key, self.backbone

    @cached_property
    def towers(self) -> Backbone:
        return Backbone(self.backbone, pick_device(self.device))

    def write(self, shards: Sequence[Shard]) -> Iterator[Written]:
        return map(self._write, shards)

    def _write(self, shard: Shard) -> Written:
        rows = list(self.labels.shards)[shard.index].read_rows()
        counts = Counter(row["id"] for row in rows)
        images = (load_image(sample.path) for sample in shard.samples if sample.id in counts)
        shard.file.write_tensors(self._embed(images, counts, rows) if rows else {})
        shard.report(len(shard.samples))
        return Written(shard, len(rows), {}, {})

    def _embed(
        self, images: Iterable[Image], counts: Counter[str], rows: list[dict[str, Any]]
    ) -> dict[str, Tensor]:
        return {
            "images": self.towers.images(images),
            "counts": torch.tensor(list(counts.values())),
            "texts": self.towers.texts([row["text"] for row in rows]),
            "p_yes": torch.tensor([row["p_yes"] for row in rows]),
            "p_no": torch.tensor([row["p_no"] for row in rows]),
            "natural": torch.tensor([not row["sigma"] and not row["induced"] for row in rows]),
        }
