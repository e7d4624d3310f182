"""The residual reward: a linear head on states that decoding computes anyway."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn

from unmirage.engine.scene import Scene
from unmirage.engine.scheduler import batched
from unmirage.errors import UnmirageError
from unmirage.reward.calibrate import hold_out, report
from unmirage.reward.claims import Claim
from unmirage.sae.model import CHUNK, Sae, sae_file
from unmirage.settings import HeadSettings
from unmirage.storage import Place, read_joined
from unmirage.training import Learner, Team, epochs

WEIGHTS = "head.safetensors"


class Head(nn.Module):
    """From a noun's residuals [n, layers, d] to the log-odds [n] that the judge would give it."""

    mean: Tensor
    spread: Tensor

    def __init__(self, layers: Sequence[int], width: int, saes: Sequence[Sae] = ()) -> None:
        """With `saes` it reads their latents, and so can say which of them raised a doubt."""
        super().__init__()
        self.layers, self.saes = tuple(layers), nn.ModuleList(saes)
        shape = len(layers), saes[0].latents if saes else width
        self.weight = nn.Parameter(torch.zeros(shape))
        self.bias = nn.Parameter(torch.zeros(()))
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("spread", torch.ones(shape))

    def forward(self, states: Tensor) -> Tensor:
        return self.terms(states).sum((1, 2)) + self.bias

    def terms(self, states: Tensor) -> Tensor:
        return self.weight * (self.features(states) - self.mean) / self.spread

    def features(self, states: Tensor) -> Tensor:
        states = states.to(self.weight)
        if not self.saes:
            return states
        codes = [sae.encode(x) for sae, x in zip(self.saes, states.unbind(1), strict=True)]  # type: ignore[operator]
        blank = states.new_zeros(len(states), self.weight.shape[1])
        return torch.stack([blank.scatter(1, c.indices, c.values) for c in codes], dim=1)

    def reasons(self, states: Tensor, count: int = 3) -> list[str]:
        """The latents that count most against one noun [layers, d], each as layer.feature."""
        worst = self.terms(states[None]).flatten().topk(count, largest=False).indices.tolist()
        places = (divmod(index, self.weight.shape[1]) for index in worst)
        return [f"{self.layers[row]}.{feature}" for row, feature in places]

    def save(self, folder: Place) -> None:
        own = {name: getattr(self, name) for name in ("weight", "bias", "mean", "spread")}
        (folder / WEIGHTS).write_tensors(own | {"layers": torch.tensor(self.layers)})
        for layer, sae in zip(self.layers, self.saes, strict=False):
            sae.save(sae_file(folder, layer))  # type: ignore[operator]

    @classmethod
    def load(cls, folder: Place) -> "Head":
        tensors = (folder / WEIGHTS).read_tensors()
        layers = tensors.pop("layers").tolist()
        files = [sae_file(folder, layer) for layer in layers]
        head = cls(layers, tensors["weight"].shape[1], [Sae.load(f) for f in files if f.exists()])
        head.load_state_dict(tensors, strict=False)
        return head.requires_grad_(False)


class ResidualReward:
    def __init__(self, head: Head) -> None:
        self.head, self.taps = head, head.layers

    async def __call__(self, scene: Scene, claim: Claim) -> list[float]:
        return await batched(self._score, claim.states)

    def _score(self, states: Sequence[Tensor]) -> list[list[float]]:
        scores = self.head(torch.cat(list(states))).cpu()
        return [part.tolist() for part in scores.split([len(part) for part in states])]


class HeadLearner(Learner[Tensor]):
    """Ridge regression on the judge's log-odds. A batch is the indices of some nouns."""

    def __init__(
        self,
        shards: Sequence[Place],
        layers: Sequence[int],
        saes: Place | None,
        settings: HeadSettings,
        seed: int,
        device: torch.device,
    ) -> None:
        super().__init__()
        if len((data := read_joined(shards)).get("counts", ())) < 2:
            raise UnmirageError(
                "fewer than two captions named anything to learn from: check --prompt"
            )
        self.states, self.odds = data["residuals"].to(device), data["odds"].to(device)
        held = torch.isin(
            torch.repeat_interleave(data["counts"]), hold_out(len(data["counts"]), seed)[0]
        )
        self.held_out, self.trained = held.nonzero()[:, 0], (~held).nonzero()[:, 0]
        self.settings, self.seed, self.learning_rate = settings, seed, settings.learning_rate
        self.steps = settings.epochs * math.ceil(len(self.trained) / settings.batch_size)

        encoders = [Sae.load(sae_file(saes, layer)) for layer in layers] if saes else []
        self.head = Head(layers, self.states.shape[2], encoders).to(device)
        features = self.head.features(self.states[self.trained[:CHUNK]])
        spread = features.std(0, correction=0)
        self.head.mean.copy_(features.mean(0))
        # The floor keeps a latent that hardly ever fires from being blown up to unit size.
        self.head.spread.copy_(spread.clamp(min=1e-6 + spread.mean(1, keepdim=True) / 2))
        self.head.bias.data.copy_(self.odds[self.trained].mean())

    def batches(self, start: int) -> Iterator[Tensor]:
        return islice(epochs(self.trained, self.settings.batch_size, self.seed), start, self.steps)

    def loss(self, batch: Tensor, team: Team) -> Tensor:
        rows = team.share(batch)
        error = (self.head(self.states[rows]) - self.odds[rows]).square().sum() / len(batch)
        return error + self.settings.ridge * self.head.weight.square().sum() / team.size

    @torch.no_grad()
    def finish(self, folder: Place) -> dict[str, Any]:
        self.head.save(folder)
        scores = torch.cat([self.head(self.states[rows]) for rows in self.held_out.split(CHUNK)])
        shares = {"things": len(self.odds), "grounded_share": (self.odds > 0).float().mean().item()}
        return shares | report(scores, self.odds[self.held_out] > 0)
