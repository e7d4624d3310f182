"""What methods are built from: a loaded model, and what a run has learnt about it."""

from functools import cached_property
from typing import TYPE_CHECKING

from torch import Tensor

from unmirage.engine.engine import Engine
from unmirage.errors import UnmirageError
from unmirage.reward.adapters import WEIGHTS
from unmirage.run import Run, Stage
from unmirage.sae.probe import DIRECTIONS, Ranking

if TYPE_CHECKING:
    from unmirage.reward.clip import ClipReward


class Kit:
    def __init__(self, engine: Engine, run: Run | None = None) -> None:
        if run is not None:
            run.require_weights(engine.fingerprint, engine.settings.model)
        self.engine = engine
        self.run = run

    def ranking(self, layer: int) -> Ranking:
        layers = self.stage("features").summary["layers"]
        if str(layer) not in layers:
            raise UnmirageError(f"layer {layer} has no SAE in this run, only {', '.join(layers)}")
        return Ranking(**layers[str(layer)])

    def direction(self, layer: int, feature: int) -> Tensor:
        directions = (self.stage("features").folder / DIRECTIONS).read_tensors()
        if f"{layer}.{feature}" not in directions:
            raise UnmirageError(f"feature {feature} is not among the probe's best at layer {layer}")
        return directions[f"{layer}.{feature}"]

    @cached_property
    def reward(self) -> "ClipReward":
        # open_clip is slow to import, and only this method needs it.
        from unmirage.reward.clip import Backbone, ClipReward

        stage = self.stage("reward")
        backbone = Backbone(stage.summary["backbone"], self.engine.device)
        return ClipReward(backbone, (stage.folder / WEIGHTS).read_tensors())

    def stage(self, name: str) -> Stage:
        if self.run is None:
            raise UnmirageError("this method is learnt: give the --run that `unmirage run` made")
        return self.run.finished(name)
