"""One trial: a recipe scored on growing sets of the tune images, with a model that stays loaded."""

import time
from dataclasses import asdict, dataclass
from typing import Any

from ray import tune

from unmirage.actors.meter import Meter
from unmirage.actors.receipts import write_once
from unmirage.actors.tasks import Respond
from unmirage.metrics.chair import Tally, tally, truth_of
from unmirage.metrics.vocabulary import Vocabulary
from unmirage.run import digest
from unmirage.samples import Sample
from unmirage.settings import ModelSettings, SearchSettings
from unmirage.storage import Place
from unmirage.tune.objective import Outcome, judge
from unmirage.tune.space import Point, Space


@dataclass(frozen=True)
class Study:
    """What every trial shares."""

    model: ModelSettings
    settings: SearchSettings
    space: Space
    samples: list[Sample]
    base: dict[str, str]
    """The base model's captions, by image id."""
    vocabulary: Vocabulary
    folder: Place
    """Keeps the trials' captions and points for any search of the same images."""

    @property
    def rungs(self) -> list[int]:
        """The numbers of images after which a poor trial may be stopped, and then all."""
        quarter = len(self.samples) // 4
        return [quarter, 2 * quarter, len(self.samples)] if quarter >= 8 else [len(self.samples)]

    def tally(self, captions: dict[str, str]) -> Tally:
        truth = {s.id: truth_of(s, self.vocabulary) for s in self.samples if s.id in captions}
        return tally(captions, truth, self.vocabulary)

    def note(self, point: Point) -> None:
        if not (file := self._points / f"{digest(point)}.json").exists():
            file.write_json([time.time(), point])

    def noted(self) -> list[Point]:
        """Those that earlier searches of this space began, in their order."""
        notes = [(self._points / name).read_json() for name in self._points.names("*.json")]
        return [point for _, point in sorted(notes, key=lambda note: note[0])]

    @property
    def _points(self) -> Place:
        return self.folder / f"points-{digest([self.space.methods, self.space.axes])}"


class Trial(tune.Trainable):
    def setup(self, config: Point, study: Study, meter: Meter) -> None:
        self.study, self.meter = study, meter
        self.task = Respond(study.model, {}, study.space.run)
        self.reset_config(config)

    def reset_config(self, config: Point) -> bool:
        self.study.note(config)
        self.task.switch(self.study.space.recipe(config))
        self.captions: dict[str, str] = {}
        self.done, self.seconds = 0, 0.0
        return True

    def step(self) -> dict[str, Any]:
        study, stop = self.study, self.study.rungs[self.iteration]
        folder = study.folder / digest(self.task.causes())
        samples = study.samples[self.done : stop]
        receipt = write_once(self.task, self.iteration, samples, folder, self._report)
        self.captions |= {row["id"]: row["text"] for row in (folder / receipt.file).read_rows()}
        self.done, self.seconds = stop, self.seconds + receipt.notes["seconds"]

        ours = study.tally(self.captions)
        base = study.tally({image: study.base[image] for image in self.captions})
        outcome = Outcome(
            **asdict(judge(ours, base, study.settings)),
            recipe=self.task.recipe,
            images=stop,
            seconds=self.seconds,
            scores=asdict(ours.scores()),
        )
        watched = {"images": stop, "objective": outcome.objective}
        return watched | {"outcome": outcome, "done": stop == len(study.samples)}

    def _report(self, finished: int) -> None:
        self.meter.report(self.trial_id, self.done + finished)
