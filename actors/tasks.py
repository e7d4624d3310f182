"""What the model actors do with a shard. The work itself is the core's."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, lru_cache, partial
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from unmirage.actors.pool import Shard, Task, Written
from unmirage.analysis import Inspection, Inspector
from unmirage.engine.engine import Engine
from unmirage.engine.method import Answer, Method
from unmirage.engine.scene import Scene
from unmirage.errors import ImageError
from unmirage.images import ImageLike
from unmirage.methods import Recipe, build, in_full, learnt_from
from unmirage.methods.kit import Kit
from unmirage.methods.vti import differences
from unmirage.questions import Verdicts, ask
from unmirage.reward.elicit import JUDGE_PROMPT, LabelledPhase, elicit, label_things
from unmirage.reward.judge import QUESTION, odds_by_kind
from unmirage.run import Run
from unmirage.sae.record import record
from unmirage.samples import Sample
from unmirage.settings import ElicitSettings, ModelSettings, RecordSettings
from unmirage.storage import Place, join

T = TypeVar("T")

load_engine = lru_cache(maxsize=1)(Engine)
"""One for each actor, whatever tasks it serves."""


@dataclass
class EngineTask(Task, Generic[T]):
    model: ModelSettings

    @property
    def engine(self) -> Engine:
        return load_engine(self.model)

    @property
    def rows(self) -> int:
        return 1

    def image(self, sample: Sample) -> ImageLike:
        return sample.path

    async def work(self, scene: Scene, sample: Sample) -> T:
        raise NotImplementedError

    def save(self, results: list[tuple[Sample, T]], file: Place) -> int:
        """Returns the number of rows written."""
        raise NotImplementedError

    def write(self, shards: Sequence[Shard]) -> Iterator[Written]:
        engine, rows = self.engine, self.rows
        places = [(shard, at) for shard in shards for at in range(len(shard.samples))]
        samples = (shard.samples[at] for shard, at in places)
        jobs = ((self.image(sample), partial(self.work, sample=sample)) for sample in samples)
        at_once = max(1, engine.batch_size(rows) >> (shards[0].attempt - 1))
        notes = {
            "precision": str(engine.family.dtype).removeprefix("torch."),
            "batch_size": min(at_once, len(places)),
        }
        finished: dict[int, dict[int, T | ImageError]] = defaultdict(dict)
        clocks = self._clocks()
        for index, result in engine.stream(jobs, rows, at_once):
            shard, at = places[index]
            finished[shard.index][at] = result
            shard.report(len(finished[shard.index]))
            if len(finished[shard.index]) == len(shard.samples):
                before, clocks = clocks, self._clocks()
                spent = {name: clocks[name] - before[name] for name in clocks}
                yield self._write(shard, finished.pop(shard.index), notes | spent)

    def _write(
        self, shard: Shard, results: dict[int, T | ImageError], notes: dict[str, Any]
    ) -> Written:
        pairs = [(sample, results[at]) for at, sample in enumerate(shard.samples)]
        skipped = {sample.id: str(why) for sample, why in pairs if isinstance(why, ImageError)}
        kept = [(sample, result) for sample, result in pairs if not isinstance(result, ImageError)]
        return Written(shard, self.save(kept, shard.file), skipped, notes)

    def _clocks(self) -> dict[str, float]:
        """The first stands still while the vision tower runs."""
        tower = self.engine.encoder.seconds
        return {"seconds": time.perf_counter() - tower, "tower_seconds": tower}


@dataclass
class Record(EngineTask[Tensor]):
    settings: RecordSettings
    suffix = "safetensors"

    def causes(self) -> object:
        names = "layers", "tokens_per_image", "outlier_ratio"
        return self.model.outcome(), {name: getattr(self.settings, name) for name in names}

    async def work(self, scene: Scene, sample: Sample) -> Tensor:
        return await record(scene, sample, self.settings)

    def save(self, results: list[tuple[Sample, Tensor]], file: Place) -> int:
        return _save_joined([{"residuals": states} for _, states in results], file)


@dataclass
class Probe(EngineTask[Verdicts]):
    """A sample's prompts are the questions, and its captions the right answers."""

    layers: tuple[int, ...]
    at_answer: bool = False
    suffix = "safetensors"

    def causes(self) -> object:
        return self.model.outcome(), self.layers, *["answer"] * self.at_answer

    async def work(self, scene: Scene, sample: Sample) -> Verdicts:
        return await ask(scene, sample.prompts, self.layers, self.at_answer)

    def save(self, results: list[tuple[Sample, Verdicts]], file: Place) -> int:
        parts = [
            {
                "residuals": torch.stack(list(verdicts.states.values()), dim=1),
                "said_yes": verdicts.yes > verdicts.no,
                "present": torch.tensor([answer == "Yes" for answer in sample.captions]),
            }
            for sample, verdicts in results
        ]
        return _save_joined(parts, file)


@dataclass
class Elicit(EngineTask[list[LabelledPhase]]):
    settings: ElicitSettings
    suffix = "parquet"

    def causes(self) -> object:
        settings = asdict(self.settings)
        # The paper's own ways add nothing to the key.
        chosen = {name: value for name, value in settings.items() if value not in (None, "phase")}
        return (
            self.model.outcome(),
            chosen,
            JUDGE_PROMPT if self.settings.judge == "phase" else QUESTION,
        )

    async def work(self, scene: Scene, sample: Sample) -> list[LabelledPhase]:
        return await elicit(scene, self.settings)

    def save(self, results: list[tuple[Sample, list[LabelledPhase]]], file: Place) -> int:
        rows = [{"id": s.id, **asdict(phase)} for s, phases in results for phase in phases]
        file.write_rows(rows)
        return len(rows)


@dataclass
class LabelThings(EngineTask[dict[str, Tensor]]):
    layers: tuple[int, ...]
    suffix = "safetensors"

    def causes(self) -> object:
        return self.model.outcome(), self.layers, QUESTION

    async def work(self, scene: Scene, sample: Sample) -> dict[str, Tensor]:
        return await label_things(scene, self.layers)

    def save(self, results: list[tuple[Sample, dict[str, Tensor]]], file: Place) -> int:
        return _save_joined([part for _, part in results], file)


@dataclass
class Verify(EngineTask[dict[str, float]]):
    """Asks its model, which may be another than the run's, about the things in the captions."""

    weights: str
    suffix = "parquet"

    def causes(self) -> object:
        return self.model.outcome(), self.weights, QUESTION

    async def work(self, scene: Scene, sample: Sample) -> dict[str, float]:
        return await odds_by_kind(scene, sample.captions)

    def save(self, results: list[tuple[Sample, dict[str, float]]], file: Place) -> int:
        rows = [{"id": s.id, "kind": k, "odds": v} for s, odds in results for k, v in odds.items()]
        file.write_rows(rows)
        return len(rows)


@dataclass
class Respond(EngineTask[list[Answer]]):
    """Answers each sample's prompts, or else the default one, with the method of `recipe`."""

    recipe: Recipe
    run: Run | None = None
    suffix = "parquet"

    def causes(self) -> object:
        return self.model.outcome(), in_full(self.recipe), learnt_from(self.recipe, self.run)

    @cached_property
    def kit(self) -> Kit:
        return Kit(self.engine, self.run)

    @cached_property
    def method(self) -> Method:
        return build(self.recipe, self.kit)

    @property
    def rows(self) -> int:
        return self.method.rows

    def switch(self, recipe: Recipe) -> None:
        """Changes the method, and keeps the models that are loaded."""
        self.recipe = recipe
        vars(self).pop("method", None)

    async def work(self, scene: Scene, sample: Sample) -> list[Answer]:
        prompts = sample.prompts or (self.model.prompt,)
        return [await self.method.answer(scene, prompt) for prompt in prompts]

    def save(self, results: list[tuple[Sample, list[Answer]]], file: Place) -> int:
        rows = [
            {"id": sample.id, "turn": turn, **asdict(answer)}
            for sample, answers in results
            for turn, answer in enumerate(answers)
        ]
        file.write_rows(rows)
        return len(rows)


@dataclass
class Inspect(EngineTask[list[dict[str, Any]]]):
    """The rows that an analysis makes of each sample, with what the run has learnt."""

    inspection: Inspection
    run: Run
    suffix = "parquet"

    def causes(self) -> object:
        learnt = [self.run.finished(stage).key for stage in self.inspection.stages]
        return self.model.outcome(), self.inspection, learnt

    @property
    def rows(self) -> int:
        return 2

    @cached_property
    def job(self) -> Inspector:
        return self.inspection.build(Kit(self.engine, self.run))

    async def work(self, scene: Scene, sample: Sample) -> list[dict[str, Any]]:
        return await self.job(scene, sample)

    def save(self, results: list[tuple[Sample, list[dict[str, Any]]]], file: Place) -> int:
        rows = [{"id": sample.id, **row} for sample, found in results for row in found]
        file.write_rows(rows)
        return len(rows)


@dataclass
class VtiEvidence(EngineTask[dict[str, Tensor]]):
    """A sample's captions are a true one and a false one."""

    masks: int
    suffix = "safetensors"

    def causes(self) -> object:
        return self.model.outcome(), self.masks

    async def work(self, scene: Scene, sample: Sample) -> dict[str, Tensor]:
        return await differences(scene, sample.captions, self.masks)

    def save(self, results: list[tuple[Sample, dict[str, Tensor]]], file: Place) -> int:
        return _save_joined([part for _, part in results], file)


def _save_joined(parts: list[dict[str, Tensor]], file: Place) -> int:
    file.write_tensors(tensors := join(parts))
    return max(map(len, tensors.values()), default=0)
