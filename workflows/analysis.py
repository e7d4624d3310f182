"""What the analyses of both papers share: the tune images, their truth and the base captions."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from unmirage.actors.tasks import Inspect, Respond
from unmirage.analysis import Inspection, Row
from unmirage.analysis.dynamics import Truth
from unmirage.methods import Recipe
from unmirage.metrics.chair import truth_of
from unmirage.results import Results, captions_of, chair_table, costs
from unmirage.run import Stage, stage_name
from unmirage.samples import Sample
from unmirage.settings import AnalysisSettings
from unmirage.storage import Place
from unmirage.workflows.pipeline import Pipeline
from unmirage.workflows.stages import Jobs


@dataclass
class Analysis:
    pipeline: Pipeline
    settings: AnalysisSettings

    def __post_init__(self) -> None:
        pipeline, vocabulary = self.pipeline, self.pipeline.vocabulary
        self.run, self.images = pipeline.run, pipeline.tune_images
        labelled = self.images + pipeline.splits.train
        self.truth = Truth({s.id: truth_of(s, vocabulary) for s in labelled}, vocabulary)

    @cached_property
    def captioned(self) -> list[Sample]:
        """The images, with the base model's caption in place of their own."""
        texts = captions_of(self.pipeline.tune_base)
        return [replace(s, captions=(texts[s.id],)) for s in self.images if texts.get(s.id)]

    def file(self, name: str) -> Place:
        return self.run.folder / "analysis" / name

    def measure(
        self,
        inspections: Mapping[str, tuple[Inspection, list[Sample]]],
        recipes: Mapping[str, Recipe],
    ) -> tuple[dict[str, list[Row]], dict[str, Stage]]:
        """Each inspection's rows, and each recipe's captions, through one pool of actors."""
        model, run = self.pipeline.model, self.run
        jobs: Jobs = {
            **{
                f"analysis-{name}": (Inspect(model, what, run), on)
                for name, (what, on) in inspections.items()
            },
            **{
                stage_name(f"analysis-{name}"): (Respond(model, recipe, run), self.images)
                for name, recipe in recipes.items()
            },
        }
        stages = list(self.pipeline.map_all(jobs).values())
        rows = {name: stage.rows() for name, stage in zip(inspections, stages, strict=False)}
        return rows, dict(zip(recipes, stages[len(inspections) :], strict=True))

    def chair(self, stages: Mapping[str, Stage]) -> Results:
        stages = {"base": self.pipeline.tune_base, **stages}
        captions = {name: captions_of(stage) for name, stage in stages.items()}
        table = chair_table(captions, self.truth.objects, self.truth.vocabulary)
        return {name: table[name] | costs(stage) for name, stage in stages.items()}
