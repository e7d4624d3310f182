"""One trial: a recipe scored on growing sets of the tune images, with a model that stays loaded."""

from dataclasses import asdict, dataclass
from typing import Any

from ray import tune

from unmirage.actors.meter import Meter
from unmirage.actors.pool import Shard
from unmirage.actors.tasks import Respond
from unmirage.metrics.chair import ChairScores, tally, truth_of
from unmirage.metrics.vocabulary import Vocabulary
from unmirage.run import Run, digest
from unmirage.samples import Sample
from unmirage.settings import ModelSettings
from unmirage.storage import Place
from unmirage.tune.objective import judge
from unmirage.tune.space import Space


@dataclass(frozen=True)
class Study:
    """What every trial shares."""

    model: ModelSettings
    run: Run
    space: Space
    samples: list[Sample]
    base: dict[str, str]
    """The base model's captions, by image id."""
    vocabulary: Vocabulary
    folder: Place

    @property
    def rungs(self) -> list[int]:
        """The numbers of images after which a poor trial may be stopped, and then all."""
        quarter = len(self.samples) // 4
        return [quarter, 2 * quarter, len(self.samples)] if quarter >= 8 else [len(self.samples)]

    def score(self, captions: dict[str, str]) -> ChairScores:
        truth = {s.id: truth_of(s, self.vocabulary) for s in self.samples if s.id in captions}
        return tally(captions, truth, self.vocabulary).scores()


class Trial(tune.Trainable):
    def setup(self, config: dict[str, Any], study: Study, meter: Meter) -> None:
        self.study, self.meter = study, meter
        self.task = Respond(study.model, {}, study.run)
        self.reset_config(config)

    def reset_config(self, config: dict[str, Any]) -> bool:
        self.task.switch(self.study.space.recipe(config))
        self.captions: dict[str, str] = {}
        return True

    def step(self) -> dict[str, Any]:
        study, recipe = self.study, self.task.recipe
        start, stop = len(self.captions), study.rungs[self.iteration]
        # The searcher is seeded, so a search that is run again finds its captions here.
        file = study.folder / f"{digest(recipe)}-{stop}.parquet"
        if not file.exists():
            shard = Shard(self.iteration, study.samples[start:stop], file, self._report)
            list(self.task.write([shard]))
        self.captions |= {row["id"]: row["text"] for row in file.read_rows()}

        scores = study.score(self.captions)
        base = study.score({image: study.base[image] for image in self.captions})
        verdict = judge(scores, base, study.space.settings)
        done = stop == len(study.samples)
        return {"images": stop, "scores": asdict(scores), **asdict(verdict), "done": done}

    def _report(self, finished: int) -> None:
        self.meter.report(self.trial_id, len(self.captions) + finished)
