"""Every setting, frozen, typed and documented once. Flags and YAML keys derive from these."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from unmirage.errors import UnmirageError

RewardName = Literal["clip", "untuned", "residual", "ask", "cascade"]


MAX_PROMPT_CHARACTERS = 200_000


def require_short(prompt: str) -> None:
    """Before it is tokenized. The model's own limit, in tokens, comes after."""
    if len(prompt) > MAX_PROMPT_CHARACTERS:
        raise UnmirageError(f"a prompt has over {MAX_PROMPT_CHARACTERS:,} characters: shorten it")


class Settings:
    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012

    def require_positive(self, *names: str) -> None:
        for name in names:
            value = getattr(self, name)
            if value is not None and not value > 0:
                raise UnmirageError(f"{name.replace('_', '-')} must be above 0, not {value}")

    def require_between(self, low: float, high: float, name: str) -> None:
        if not low <= (value := getattr(self, name)) <= high:
            raise UnmirageError(f"{name} must be from {low} to {high}, not {value}")


@dataclass(frozen=True)
class ModelSettings(Settings):
    """The vision-language model, and how it is asked."""

    model: str = "HuggingFaceTB/SmolVLM-256M-Instruct"
    """A folder, or a hub model as NAME or NAME@REVISION."""
    prompt: str = "Please describe this image in detail."
    """What the model is asked about each image."""
    system_prompt: str = ""
    """Put before every prompt."""
    max_new_tokens: int = 128
    """The longest caption."""
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    """auto takes a GPU where there is one."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """auto takes half precision where the device has it natively."""
    split_images: bool = False
    """SmolVLM: encode up to 17 tiles of an image in place of one."""
    max_pixels: int = 1280 * 28 * 28
    """Qwen2-VL: scale larger images down to this many pixels."""
    batch_size: int | None = None
    """Images in flight. By default as many as pay off and fit in memory."""
    cache_gib: float = 10.0
    """The size limit of the vision feature cache on disk; 0 turns it off."""

    def __post_init__(self) -> None:
        self.require_positive("max_new_tokens", "max_pixels", "batch_size")
        require_short(self.system_prompt + self.prompt)

    def outcome(self) -> dict[str, Any]:
        """The settings that change what given weights compute."""
        names = "prompt", "system_prompt", "max_new_tokens", "dtype", "split_images", "max_pixels"
        return {name: getattr(self, name) for name in names}


@dataclass(frozen=True)
class SplitSettings(Settings):
    """How many images each split takes. The seed chooses them, whatever their order on disk."""

    train: int | None = None
    """For the SAE, the probe and the reward model. By default all."""
    tune: int = 200
    """For the search."""
    test: int = 500
    """For the reported result."""

    def __post_init__(self) -> None:
        self.require_positive("train", "tune", "test")


@dataclass(frozen=True)
class RecordSettings(Settings):
    """The residuals that the SAEs learn from."""

    layers: tuple[int, ...] = ()
    """Outputs of decoder blocks, from 0. By default SAVE's five, scaled to the model's depth."""
    tokens_per_image: int = 512
    """A longer sequence gives a random sample of this many."""
    outlier_ratio: float = 10.0
    """Tokens whose norm is over this many times the median are left out."""
    tokens: int | None = None
    """The budget: about this many are recorded. By default every image is."""
    stream: bool = False
    """Store nothing, and train on --record.tokens tokens, each once, as the actors make them."""

    def __post_init__(self) -> None:
        self.require_positive("tokens_per_image", "outlier_ratio", "tokens")
        if self.stream and not self.tokens:
            raise UnmirageError("--record.stream needs a budget: give --record.tokens")

    def layers_for(self, depth: int) -> tuple[int, ...]:
        return _layers("--record.layers", self.layers, (8, 12, 16, 20, 24), depth)


def _layers(flag: str, given: Sequence[int], of_32: Sequence[int], depth: int) -> tuple[int, ...]:
    layers = given or [layer * depth // 32 for layer in of_32]
    require_layers(flag, layers, depth)
    return tuple(sorted(set(layers)))


def require_layers(flag: str, layers: Iterable[int], depth: int) -> None:
    for layer in layers:
        if not 0 <= layer < depth:
            raise UnmirageError(f"{flag} {layer} is out of range: the model has 0 to {depth - 1}")


@dataclass(frozen=True)
class SaeSettings(Settings):
    """One sparse autoencoder for each recorded layer."""

    expansion: int = 8
    """Latents for each dimension of the residual stream."""
    k: int = 32
    """TopK: latents active on a token."""
    epochs: int = 4
    """Passes over the recorded tokens."""
    batch_size: int = 1024
    """Tokens in a step, over all workers."""
    learning_rate: float | None = None
    """By default it falls with the square root of the number of steps."""
    auxk_weight: float = 1 / 32
    """TopK: the weight of the loss that revives dead latents."""
    dead_after: int = 100_000
    """A latent that has not fired for this many tokens is dead, or for a sixteenth of the run."""
    lift: float = 0.4
    """TopK: how fast a latent's bias rises once it is half way to dead. 0 leaves it."""
    kind: Literal["topk", "relu"] = "topk"
    """What keeps the codes sparse: k, or a penalty."""
    sparsity: float = 5.0
    """ReLU: the penalty's weight λ, which rises from 0 over the first 5% of the steps."""
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the dense products. auto takes bfloat16 where the device has it natively."""

    def __post_init__(self) -> None:
        self.require_positive(
            "expansion", "k", "epochs", "batch_size", "learning_rate", "dead_after"
        )


@dataclass(frozen=True)
class ProbeSettings(Settings):
    """The yes-or-no questions that rank the SAE's features."""

    questions_per_image: int = 6
    """Half about objects that are there, half about ones that often come with them."""
    images: int = 2000
    """The most training images that are asked about."""
    questions: str | None = None
    """A LURE file or AMBER's data folder, in place of questions made from the labels."""
    image_folder: str | None = None
    """Where their images are. By default --data."""
    kinds: tuple[Literal["existence", "state", "number", "action", "relation"], ...] = ()
    """AMBER's types of question, where state has the colours. By default all."""
    at: Literal["prompt", "answer"] = "prompt"
    """Features are read at the last prompt token, or at the model's answer."""

    def __post_init__(self) -> None:
        self.require_positive("images")
        if self.questions_per_image < 2:
            raise UnmirageError("--probe.questions-per-image must be at least 2")


@dataclass(frozen=True)
class ElicitSettings(Settings):
    """The captions that the model writes and then labels, phase by phase."""

    inducing_prompt: str = (
        "Describe this image in detail. Begin with what you can see, "
        "then add other objects that would plausibly be in such a scene."
    )
    """The prompt that invites hallucination."""
    noise: tuple[float, float] = (0.2, 0.6)
    """The range of σ for noised images, on pixels from 0 to 1."""
    every_setting: bool = False
    """Caption each image in all four settings, not in the natural one and one of the others."""
    max_new_tokens: int = 96
    """The longest of these captions."""
    judge: Literal["phase", "things"] = "phase"
    """The model is asked about each phase as a whole, as in the paper, or about each noun in it."""
    parser: str | None = None
    """A spaCy pipeline, whose parse must agree to each end of a phase."""

    def __post_init__(self) -> None:
        self.require_positive("max_new_tokens")


@dataclass(frozen=True)
class RewardSettings(Settings):
    """The CLIP reward model: frozen towers, each with a trained linear adapter."""

    backbone: str = "ViT-B-32-quickgelu/openai"
    """An open_clip model as ARCHITECTURE/PRETRAINED, hf-hub:NAME or local-dir:FOLDER."""
    alignment_weight: float = 1.0
    """Of the discriminative alignment loss."""
    margin_weight: float = 2.4
    """Of the margin loss."""
    consistency_weight: float = 0.1
    """Of the hallucination consistency loss."""
    margin: float = 0.3
    """The cosine by which a grounded phase should beat a hallucinated one."""
    scale: float = 100.0
    """What the alignment loss multiplies cosines by: CLIP's own logit scale."""
    epochs: int = 10
    """Passes over the labelled images."""
    batch_size: int = 32
    """Images in a step, over all workers."""
    learning_rate: float = 1e-5
    """Of the adapters."""
    uncertainty: bool = True
    """Weigh each label by how sure the judge was."""

    def __post_init__(self) -> None:
        self.require_positive("epochs", "batch_size", "learning_rate")
        if (folder := self.backbone.removeprefix("local-dir:")) != self.backbone:
            # Workers, and later commands, run in other directories.
            object.__setattr__(self, "backbone", f"local-dir:{Path(folder).resolve()}")


@dataclass(frozen=True)
class HeadSettings(Settings):
    """The residual reward: a linear head that learns the model's answers about each noun."""

    layers: tuple[int, ...] = ()
    """Outputs of decoder blocks, from 0. By default 12, 16 and 24 of 32, scaled to the depth."""
    latents: bool = False
    """Read the SAEs' latents at those layers, in place of the residuals. Run sae-train first."""
    ridge: float = 1.0
    """The penalty on the squared weights."""
    epochs: int = 30
    """Passes over the labelled nouns."""
    batch_size: int = 512
    """Nouns in a step, over all workers."""
    learning_rate: float = 1e-3
    """Of the head."""

    def __post_init__(self) -> None:
        self.require_positive("epochs", "batch_size", "learning_rate")

    def layers_for(self, depth: int) -> tuple[int, ...]:
        return _layers("--head.layers", self.layers, (12, 16, 24), depth)


@dataclass(frozen=True)
class AnalysisSettings(Settings):
    """Both papers' analyses, on the tune split. Each strength or τ costs a caption an image."""

    parts: tuple[Literal["save", "psrd"], ...] = ("save", "psrd")
    """Whose analyses to make."""
    inspected: int = 32
    """Images for the analyses that look inside the model."""
    alphas: tuple[float, ...] = (0.1, 0.3)
    """The strengths at which CHAIR is measured for each layer."""
    score: Literal["paper", "within"] = "paper"
    """That picks each layer's feature."""
    generated: bool = False
    """Steer generated tokens too."""
    controls: bool = True
    """Add a random direction at each layer, at the greatest strength."""
    swept: tuple[Literal["guard", "psrd"], ...] = ("guard", "psrd")
    """The methods whose τ is varied."""
    rejected: tuple[float, ...] = (0.1, 0.2, 0.3)
    """The values of τ, as the shares of held-out self-labels that they would reject."""

    def __post_init__(self) -> None:
        self.require_positive("inspected")
        if not self.alphas:
            raise UnmirageError("--analysis.alphas needs at least one strength")


@dataclass(frozen=True)
class Range(Settings):
    low: float
    high: float
    log: bool = False

    def __post_init__(self) -> None:
        if not self.low <= self.high or (self.log and self.low <= 0):
            raise UnmirageError(f"cannot search from {self.low} to {self.high}")


Axis = Range | tuple[bool | int | float | str, ...]
"""The values that one setting may take."""


@dataclass(frozen=True)
class SearchSettings(Settings):
    """The search for layer, feature, α and τ."""

    methods: tuple[str, ...] = ()
    """Such as guard, save+psrd or vcd. By default those that the run has trained for."""
    trials: int | None = None
    """Settings tried, besides the base model. By default 6, or as many as the minutes allow."""
    minutes: float | None = None
    """Stop searching after this long."""
    alpha: tuple[float, float] | None = None
    """The range of SAVE's strength, as shares of the layer's median norm."""
    rejected: tuple[float, float] | None = None
    """The range of τ, as the shares of held-out self-labels that it would reject."""
    space: dict[str, dict[str, Axis]] = field(default_factory=dict)
    """Ranges and lists of values for any setting, by method. YAML only."""
    recall_drop: float = 2.0
    """The points of recall that a winner may lose against the base model."""
    min_length: float = 0.9
    """The share of the base model's words that a winner must keep."""
    repetition_rise: float = 1.0
    """The points of repeated 4-grams that a winner may gain."""

    def __post_init__(self) -> None:
        self.require_positive("trials", "minutes")
        if self.alpha and not 0 < self.alpha[0] <= self.alpha[1]:
            raise UnmirageError("--search.alpha takes a low and a high value, both above 0")
        if self.rejected and not 0 <= self.rejected[0] <= self.rejected[1] <= 1:
            raise UnmirageError("--search.rejected takes a low and a high share, from 0 to 1")
        if any(axis == () for axes in self.space.values() for axis in axes.values()):
            raise UnmirageError("search.space has a setting with no values")

    @property
    def most_trials(self) -> int | None:
        return self.trials or (None if self.minutes else 6)


@dataclass(frozen=True)
class VtiSettings(Settings):
    """The evidence for the VTI baseline's directions."""

    images: int = 70
    """Training images, each with a true and a false caption."""
    masks: int = 50
    """Masked copies of each image that go through the vision tower."""

    def __post_init__(self) -> None:
        self.require_positive("images", "masks")


@dataclass(frozen=True)
class ClusterSettings(Settings):
    """What each stage asks of Ray. By default, all that the cluster has."""

    workers: int | None = None
    """Model actors, Train workers and trials at once."""
    cpus_per_worker: int | None = None
    """Also each worker's number of threads."""
    gpus_per_worker: int | None = None
    """One where there are GPUs. Give more for a model that is too large for one."""
    wait: bool = False
    """Ask for these workers whatever is there, as an autoscaler on Kubernetes needs."""
    shard_size: int = 64
    """Images in a shard. An interruption loses a shard and a batch on each worker, at most."""

    def __post_init__(self) -> None:
        self.require_positive("workers", "cpus_per_worker", "gpus_per_worker", "shard_size")
