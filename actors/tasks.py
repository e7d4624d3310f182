"""What the model actors do with a shard. The work itself is the core's."""

from dataclasses import asdict, dataclass
from functools import cached_property

import torch
from torch import Tensor

from unmirage.actors.engine_task import Row, TableTask, TensorTask
from unmirage.analysis import Inspection, Inspector
from unmirage.engine.method import Method
from unmirage.engine.scene import Scene
from unmirage.methods import Recipe, build, in_full, learnt_from
from unmirage.methods.kit import Kit
from unmirage.methods.vti import differences
from unmirage.questions import ask
from unmirage.reward.elicit import JUDGE_PROMPT, elicit, label_things
from unmirage.reward.judge import QUESTION, odds_by_kind
from unmirage.run import Run
from unmirage.sae.record import record
from unmirage.samples import Sample
from unmirage.settings import ElicitSettings, RecordSettings


@dataclass
class Record(TensorTask):
    settings: RecordSettings

    def causes(self) -> object:
        names = "layers", "tokens_per_image", "outlier_ratio"
        return self.model.outcome(), {name: getattr(self.settings, name) for name in names}

    async def work(self, scene: Scene, sample: Sample) -> dict[str, Tensor]:
        return {"residuals": await record(scene, sample, self.settings)}


@dataclass
class Probe(TensorTask):
    """A sample's prompts are the questions, and its captions the right answers."""

    layers: tuple[int, ...]
    at_answer: bool = False

    def causes(self) -> object:
        return self.model.outcome(), self.layers, *["answer"] * self.at_answer

    async def work(self, scene: Scene, sample: Sample) -> dict[str, Tensor]:
        verdicts = await ask(scene, sample.prompts, self.layers, self.at_answer)
        return {
            "residuals": torch.stack(list(verdicts.states.values()), dim=1),
            "said_yes": verdicts.yes > verdicts.no,
            "present": torch.tensor([answer == "Yes" for answer in sample.captions]),
        }


@dataclass
class Elicit(TableTask):
    settings: ElicitSettings

    def causes(self) -> object:
        settings = asdict(self.settings)
        # The paper's own ways add nothing to the key.
        chosen = {name: value for name, value in settings.items() if value not in (None, "phase")}
        return (
            self.model.outcome(),
            chosen,
            JUDGE_PROMPT if self.settings.judge == "phase" else QUESTION,
        )

    async def work(self, scene: Scene, sample: Sample) -> list[Row]:
        return [asdict(phase) for phase in await elicit(scene, self.settings)]


@dataclass
class LabelThings(TensorTask):
    layers: tuple[int, ...]

    def causes(self) -> object:
        return self.model.outcome(), self.layers, QUESTION

    async def work(self, scene: Scene, sample: Sample) -> dict[str, Tensor]:
        return await label_things(scene, self.layers)


@dataclass
class Verify(TableTask):
    """Asks its model, which may be another than the run's, about the things in the captions."""

    weights: str

    def causes(self) -> object:
        return self.model.outcome(), self.weights, QUESTION

    async def work(self, scene: Scene, sample: Sample) -> list[Row]:
        found = await odds_by_kind(scene, sample.captions)
        return [{"kind": kind, "odds": odds} for kind, odds in found.items()]


@dataclass
class Respond(TableTask):
    """Answers each sample's prompts, or else the default one, with the method of `recipe`."""

    recipe: Recipe
    run: Run | None = None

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

    async def work(self, scene: Scene, sample: Sample) -> list[Row]:
        return [
            {"turn": turn, **asdict(await self.method.answer(scene, prompt))}
            for turn, prompt in enumerate(sample.prompts or (self.model.prompt,))
        ]


@dataclass
class Inspect(TableTask):
    """The rows that an analysis makes of each sample, with what the run has learnt."""

    inspection: Inspection
    run: Run

    def causes(self) -> object:
        learnt = [self.run.finished(stage).key for stage in self.inspection.stages]
        return self.model.outcome(), self.inspection, learnt

    @property
    def rows(self) -> int:
        return 2

    @cached_property
    def job(self) -> Inspector:
        return self.inspection.build(Kit(self.engine, self.run))

    async def work(self, scene: Scene, sample: Sample) -> list[Row]:
        return await self.job(scene, sample)


@dataclass
class VtiEvidence(TensorTask):
    """A sample's captions are a true one and a false one."""

    masks: int

    def causes(self) -> object:
        return self.model.outcome(), self.masks

    async def work(self, scene: Scene, sample: Sample) -> dict[str, Tensor]:
        return await differences(scene, sample.captions, self.masks)
