"""What methods are built from: a loaded model, and what a run has learnt about it."""

from functools import cache
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from unmirage.errors import UnmirageError
from unmirage.reward import adapters, head
from unmirage.reward.claims import Reward
from unmirage.reward.clip import Backbone, ClipReward
from unmirage.reward.judge import Cascade, Judge
from unmirage.run import Run, Stage
from unmirage.sae.exchange import load_foreign
from unmirage.sae.model import Sae, sae_file
from unmirage.sae.probe import DIRECTIONS, SECTIONS, Ranking, Score
from unmirage.settings import RewardName, require_layers

REWARD_STAGES: dict[RewardName, tuple[str, ...]] = {
    "clip": ("reward",),
    "untuned": ("reward",),
    "residual": ("head",),
    "cascade": ("head",),
    "ask": (),
}
_UNCLEAR = 1.0
"""The log-odds on each side of τ within which the cascade asks."""


def finished(run: Run | None, stage: str) -> Stage:
    if run is None:
        raise UnmirageError("this method is learnt: give the --run that `unmirage run` made")
    return run.finished(stage)


def has_learnt(run: Run, reward: RewardName) -> bool:
    return set(REWARD_STAGES[reward]) <= run.stages().keys()


def tau_rejecting(share: float, reward: RewardName, run: Run) -> float:
    """Rewards differ in scale, so τ is better chosen by the held-out self-labels below it."""
    if reward in ("ask", "untuned"):
        raise UnmirageError(f"the {reward} reward has no held-out scores: give tau, not rejected")
    percentiles = run.finished(*REWARD_STAGES[reward]).summary["percentiles"]
    return round(float(np.interp(100 * share, range(101), percentiles)), 2)


class Host(Protocol):
    """What a method needs to know of the model that it will run on."""

    @property
    def name(self) -> str: ...
    @property
    def fingerprint(self) -> str: ...
    @property
    def device(self) -> torch.device: ...
    @property
    def depth(self) -> int: ...
    @property
    def width(self) -> int: ...


class Kit:
    def __init__(self, engine: Host, run: Run | None = None) -> None:
        if run is not None:
            run.require_weights(engine.fingerprint, engine.name)
        self.engine = engine
        self.run = run
        self._clip = cache(self._load_clip)

    def stage(self, name: str) -> Stage:
        return finished(self.run, name)

    def ranking(self, layer: int, score: Score = "paper") -> Ranking:
        summary, saes = self.stage("features").summary, self.run and self.run.stages().get("sae")
        if saes and summary.get("sae", saes.key) != saes.key:
            raise UnmirageError("the SAEs were retrained after the probe: run `unmirage sae-train`")
        if (layers := summary.get(SECTIONS[score])) is None:
            raise UnmirageError(f"this run has no {score} score: run `unmirage sae-train`")
        return Ranking(**_at(layer, layers))

    def direction(self, layer: int, feature: int) -> Tensor:
        return (self.stage("features").folder / DIRECTIONS).read_tensors()[f"{layer}.{feature}"]

    def sae(
        self, layer: int | None, source: str | None = None, any_model: bool = False
    ) -> tuple[Sae, int]:
        """The run's SAE at `layer`, or another program's, with the layer that it reads."""
        if source is None:
            assert layer is not None
            _at(layer, self.stage("sae").summary["layers"])
            return Sae.load(sae_file(self.stage("sae").folder, layer)), layer
        found, engine = load_foreign(source), self.engine
        if engine.width != found.sae.width:
            raise UnmirageError(f"{source} is {found.sae.width} wide, and the model {engine.width}")
        if not any_model and (other := found.mismatch(engine.name, engine.fingerprint)):
            raise UnmirageError(f"{source} was made for {other}: add any_model=true to insist")
        if len(layers := {layer, found.layer} - {None}) != 1:
            problem = "does not name its layer" if not layers else f"reads block {found.layer}"
            raise UnmirageError(f"{source} {problem}: set layer to the block whose output it reads")
        require_layers("layer", known := [at for at in layers if at is not None], engine.depth)
        return found.sae, known[0]

    def reward(
        self, name: RewardName, tau: float | None = None, source: str | None = None
    ) -> tuple[Reward, float]:
        """With its threshold. `source` is another run, which for CLIP may be of another model."""
        if name == "ask":
            return Judge(), tau or 0.0
        run = Run.open(source) if source else self.run
        stage = finished(run, *REWARD_STAGES[name])
        calibrated = stage.summary.get("untuned_tau" if name == "untuned" else "tau")
        if tau is None and (tau := calibrated) is None:
            raise UnmirageError(f"{stage.folder} has no calibrated τ: give tau=")
        if name in ("clip", "untuned"):
            return self._clip(stage, name == "clip"), tau
        assert run is not None
        run.require_weights(self.engine.fingerprint, self.engine.name)
        quick = head.ResidualReward(head.Head.load(stage.folder).to(self.engine.device))
        if name == "cascade":
            return Cascade(quick, Judge(), tau - _UNCLEAR, tau + _UNCLEAR), tau
        return quick, tau

    def _load_clip(self, stage: Stage, tuned: bool) -> Reward:
        weights = (stage.folder / adapters.WEIGHTS).read_tensors()
        if not tuned:
            weights = {name: torch.zeros_like(weight) for name, weight in weights.items()}
        backbone = Backbone(stage.summary["backbone"], self.engine.device)
        return ClipReward(backbone, weights)


def _at(layer: int, layers: dict[str, Any]) -> Any:
    if str(layer) not in layers:
        raise UnmirageError(f"layer {layer} has no SAE in this run, only {', '.join(layers)}")
    return layers[str(layer)]
