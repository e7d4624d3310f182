"""SAVE: steer the residual stream along a visual understanding feature (arXiv 2512.07730)."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import normalize

from unmirage.engine.feeds import Edit
from unmirage.engine.method import Editing, Method
from unmirage.errors import UnmirageError
from unmirage.methods.kit import Kit
from unmirage.sae.exchange import locate
from unmirage.sae.model import Sae
from unmirage.sae.probe import Score
from unmirage.settings import RecordSettings, Settings


@dataclass(frozen=True)
class Save(Settings):
    layer: int | None = None
    """Needed unless the files of `sae` say it."""
    alpha: float | None = None
    """The strength, as a share of the layer's median norm."""
    feature: int | None = None
    """By default the probe's choice."""
    generated: bool = False
    """Steer generated tokens too. The paper steers the prompt alone."""
    random_seed: int | None = None
    """The control: a random direction, or to clamp a random feature, in the feature's place."""
    strength: float | None = None
    """The paper's absolute α, in place of `alpha`."""
    mode: Literal["add", "clamp", "reconstruct"] = "add"
    """Equation 9, equations 10 to 13, or their control with no feature set."""
    score: Score = "paper"
    """What the probe ranks by: the paper's separation, or that within each answer."""
    use: Literal["grounded", "hallucinated", "against", "both"] = "grounded"
    """Along the one feature, along the other, against the other, or the first and the third."""
    top: int = 1
    """The features steered on each side."""
    sae: str | None = None
    """Another program's SAE, as a path or hf-hub:OWNER/REPOSITORY/PATH. It needs no run."""
    any_model: bool = False
    """Take `sae` although it names another model, as for a renamed or fine-tuned copy."""

    def __post_init__(self) -> None:
        self.require_between(1, 5, "top")
        if self.sae and not self.sae.startswith("hf-hub:"):  # workers run in another directory
            object.__setattr__(self, "sae", str(locate(self.sae)))
        if self.layer is None and self.sae is None:
            raise UnmirageError("save needs a layer, as in save:layer=22,alpha=0.1")
        if self.mode != "reconstruct":
            if (self.alpha is None) == (self.strength is None):
                raise UnmirageError("save needs either alpha (relative) or strength (absolute)")
            if self.sae and self.feature is None:
                raise UnmirageError("save needs the feature of this sae to steer along")

    @property
    def stages(self) -> tuple[str, ...]:
        ranked = self.feature is None and self.mode != "reconstruct"
        needed = {"features": ranked, "sae": not ranked or self.mode == "clamp"}
        return () if self.sae else tuple(stage for stage in needed if needed[stage])

    def build(self, kit: Kit) -> Method:
        if self.stages == ("features",):
            assert self.layer is not None
            signs = self._signs(kit, self.layer)
            rows = torch.stack([kit.direction(self.layer, feature) for feature in signs])
            return self._add(kit, self.layer, rows, signs, kit.ranking(self.layer).median_norm)

        sae, layer = kit.sae(self.layer, self.sae, self.any_model)
        signs = {} if self.mode == "reconstruct" else self._signs(kit, layer)
        if not all(0 <= feature < sae.latents for feature in signs):
            raise UnmirageError(
                f"this SAE's features are 0 to {sae.latents - 1}, not {self.feature}"
            )
        if self.mode == "add":
            rows = torch.stack([sae.direction(feature) for feature in signs])
            return self._add(kit, layer, rows, signs, sae.median_norm.item())
        return self._clamp(kit, layer, sae, signs)

    def _signs(self, kit: Kit, layer: int) -> dict[int, float]:
        """Each feature to steer, with 1 for along it and -1 for against it."""
        if self.feature is not None:
            return {self.feature: 1}
        ranking = kit.ranking(layer, self.score)
        good = dict.fromkeys(ranking.grounded[: self.top], 1.0)
        bad = dict.fromkeys(ranking.hallucinated[: self.top], -1.0)
        if self.use == "hallucinated":
            return dict.fromkeys(bad, 1.0)
        return {"grounded": good, "against": bad, "both": good | bad}[self.use]

    def _size(self, median_norm: float) -> float:
        if self.alpha is None:
            return self.strength or 0.0
        if median_norm == torch.inf:
            raise UnmirageError(
                "this SAE does not record its layer's norm: give strength, not alpha"
            )
        return self.alpha * median_norm

    def _add(
        self, kit: Kit, layer: int, rows: Tensor, signs: dict[int, float], norm: float
    ) -> Method:
        shift = self._size(norm) * torch.tensor([*signs.values()], dtype=rows.dtype) @ rows.cpu()
        if self.random_seed is not None:
            random = torch.Generator().manual_seed(self.random_seed)
            shift = shift.norm() * normalize(torch.randn(shift.shape, generator=random), dim=0)
        return steer(layer, shift.to(kit.engine.device), self.generated)

    def _clamp(self, kit: Kit, layer: int, sae: Sae, signs: dict[int, float]) -> Method:
        if sae.scale.isnan():
            raise UnmirageError(
                f"{self.sae} has lost its scale: end its name in norm<mean norm>.pkl"
            )
        features = list(signs)
        if self.random_seed is not None:
            random = torch.Generator().manual_seed(self.random_seed)
            features = torch.randperm(sae.latents, generator=random)[: len(signs)].tolist()
        # A latent cannot be negative, so against a feature means off. Strength is in raw units.
        sizes = torch.tensor([self._size(sae.median_norm.item()) * (s > 0) for s in signs.values()])
        sae, device = sae.to(kit.engine.device), kit.engine.device
        values = sizes.to(device) * sae.scale / sae.W_dec[features].norm(dim=1)
        return Method((Editing(splice(sae, layer, features, values, self.generated)),))


def steer(layer: int, shift: Tensor, generated: bool = False) -> Method:
    """Equation 9: adds `shift` [d] to the output of block `layer`."""
    return Method((Editing(Edit("residual", (layer,), shift[None], torch.add, generated)),))


def splice(sae: Sae, layer: int, features: list[int], values: Tensor, generated: bool) -> Edit:
    """Replaces the output of block `layer` with the SAE's reconstruction of it."""
    rule = partial(_reconstruct, sae, features, values)
    return Edit("residual", (layer,), torch.zeros(1, 1), rule, generated)


def _reconstruct(sae: Sae, features: list[int], values: Tensor, x: Tensor, _: Tensor) -> Tensor:
    """Our SAEs never saw the huge tokens that soak up attention, and would wreck them."""
    wide = x.to(sae.W_dec)
    huge = wide.norm(dim=1, keepdim=True) > RecordSettings.outlier_ratio * sae.median_norm
    return wide.where(huge, sae.clamp(wide, features, values)).to(x)
