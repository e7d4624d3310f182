"""The actors' tasks in a large job: each shard becomes one part of a Parquet set."""

from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from unmirage.actors.engine_task import EngineTask, Row
from unmirage.datasets.tables import Columns, fields_of, image_of, is_text
from unmirage.engine.method import Method
from unmirage.engine.scene import Scene
from unmirage.errors import UnmirageError
from unmirage.images import ImageLike
from unmirage.methods import Recipe, build, in_full, is_guarded, learnt_from
from unmirage.methods.kit import REWARD_STAGES, Kit, finished
from unmirage.reward.check import CAPTION_FIELDS, check, doubt_of
from unmirage.reward.claims import Reward
from unmirage.run import Run
from unmirage.samples import Sample
from unmirage.settings import RewardName
from unmirage.storage import Place

KEY = "key"

# Spelt out, since a part whose values are all empty would not show their types.
_TEXTS = pa.list_(pa.string())
_PHASE = {"text": pa.string(), "score": pa.float64(), "passed": pa.bool_()}
_DOUBT = {"score": pa.float64(), "doubtful": pa.bool_()}
_PHASES = {"phases": pa.list_(pa.struct(_PHASE | {"doubted": _TEXTS, "rejected": _TEXTS}))}


@dataclass
class RowTask(EngineTask[Row]):
    columns: Columns
    run: Run | None
    out: Place
    suffix = "json"

    @property
    def added(self) -> dict[str, pa.DataType]:
        """The columns that `work` fills."""
        raise NotImplementedError

    def image(self, sample: Sample) -> ImageLike:
        return image_of(sample, self.columns)

    def save(self, results: list[tuple[Sample, Row]], file: Place) -> int:
        """The part is named after the shard, so a shard that is done twice is there once."""
        if results:
            part = f"part-{file.parent.name}-{file.name.removesuffix('.json')}.parquet"
            (self.out / part).write_table(self._table(results))
        file.write_json(len(results))
        return len(results)

    def _table(self, results: list[tuple[Sample, Row]]) -> pa.Table:
        rows = [{KEY: sample.id, **row} for sample, row in results]
        table = pa.Table.from_pylist(rows, pa.schema({KEY: pa.string(), **self.added}))
        given = pa.concat_tables([fields_of(s) for s, _ in results], promote_options="default")
        for name in given.column_names:
            if name != self.columns.image or is_text(given[name].type):  # not the image's bytes
                free = f"source_{name}" if name in table.column_names else name
                table = table.append_column(free, given[name])
        return table


@dataclass
class CaptionRows(RowTask):
    recipe: Recipe
    phases: bool
    prompt_column: str

    def causes(self) -> object:
        learnt = learnt_from(self.recipe, self.run)
        return self.model.outcome(), in_full(self.recipe), learnt, self.phases, self.prompt_column

    @cached_property
    def method(self) -> Method:
        return build(self.recipe, Kit(self.engine, self.run))

    @property
    def rows(self) -> int:
        return self.method.rows

    @property
    def added(self) -> dict[str, pa.DataType]:
        doubt = _DOUBT | _PHASES if self.phases else _DOUBT
        return {"caption": pa.string()} | (doubt if is_guarded(self.recipe) else {})

    async def work(self, scene: Scene, sample: Sample) -> Row:
        answer = await self.method.answer(scene, _text(sample, self.prompt_column) or None)
        return {"caption": answer.text} | doubt_of(answer.phases, self.phases)


@dataclass
class CheckRows(RowTask):
    reward: RewardName
    tau: float | None

    def causes(self) -> object:
        learnt = [finished(self.run, stage).key for stage in REWARD_STAGES[self.reward]]
        return self.model.outcome(), self.reward, self.tau, learnt

    @cached_property
    def scoring(self) -> tuple[Reward, float]:
        return Kit(self.engine, self.run).reward(self.reward, self.tau)

    @property
    def rows(self) -> int:
        return 2

    @property
    def added(self) -> dict[str, pa.DataType]:
        return {"check": pa.struct(_DOUBT | _PHASES)}

    async def work(self, scene: Scene, sample: Sample) -> Row:
        if (caption := _text(sample, *CAPTION_FIELDS)) is None:
            raise UnmirageError(f"{sample.path} has no column {' or '.join(CAPTION_FIELDS)}")
        return {"check": doubt_of(await check(scene, caption, *self.scoring), in_full=True)}


def _text(sample: Sample, *columns: str) -> str | None:
    """The text in the first of `columns` that the sample's table has."""
    fields = fields_of(sample)
    if not (present := [name for name in columns if name in fields.column_names]):
        return None
    if not isinstance(text := fields[present[0]][0].as_py() or "", str):
        raise UnmirageError(f'{sample.path}: the column "{present[0]}" should hold text')
    return text
