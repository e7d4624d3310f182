"""What `import unmirage` offers. None of it starts Ray."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from unmirage.engine.engine import Engine
from unmirage.engine.feeds import Edit
from unmirage.engine.hooks import editing_outputs
from unmirage.engine.method import Answer, Checked, Editing
from unmirage.engine.scheduler import Job
from unmirage.errors import ImageError, UnmirageError
from unmirage.images import ImageLike
from unmirage.methods import build
from unmirage.methods.kit import Kit
from unmirage.methods.names import recipe_named
from unmirage.methods.packs import chosen_recipe, default_reward, run_or_preset
from unmirage.metrics.chair import ChairScores, tally
from unmirage.metrics.labels import Labels, read_labels
from unmirage.metrics.options import Options
from unmirage.records import by_id, normal_id
from unmirage.reward.check import check
from unmirage.run import Run
from unmirage.settings import ModelSettings, RewardName
from unmirage.validation import validated
from unmirage.weights import Checkpoint

T = TypeVar("T")


class Captioner:
    """A loaded model with its decoding method. Images are PIL images, paths or URIs."""

    def __init__(
        self, run: str | Path | None = None, method: str | None = None, **settings: Any
    ) -> None:
        """`run` and `method` are as for `unmirage caption`, and `settings` its other flags."""
        location = str(run) if run else None
        recorded = asdict(Run.open(location).settings) if location else {}
        model = validated(ModelSettings, recorded | settings, "Captioner")
        self._run = run_or_preset(location, model)
        recipe = chosen_recipe(method, self._run, model, warnings.warn)
        self._engine = Engine(model)
        self._kit = Kit(self._engine, self._run)
        self._method = build(recipe, self._kit)

    def caption(self, images: Iterable[ImageLike], prompt: str | None = None) -> list[Answer]:
        job = partial(self._method.answer, text=prompt)
        return self._engine.map(job, _several(images), self._method.rows)

    def ask(self, images: Iterable[ImageLike], questions: str | Sequence[str]) -> list[Answer]:
        """One question for all the images, or one for each."""
        return self._each(self._method.answer, images, questions, self._method.rows)

    def check(
        self,
        images: Iterable[ImageLike],
        captions: str | Sequence[str],
        reward: RewardName | None = None,
        tau: float | None = None,
    ) -> list[list[Checked]]:
        """The phases of each caption, whoever wrote it, with the things in doubt."""
        scorer, bar = self._kit.reward(reward or default_reward(self._run), tau)
        return self._each(partial(check, reward=scorer, tau=bar), images, captions, rows=2)

    def _each(
        self,
        job: Callable[..., Job[T]],
        images: Iterable[ImageLike],
        texts: str | Sequence[str],
        rows: int,
    ) -> list[T]:
        images = list(_several(images))
        texts = [texts] * len(images) if isinstance(texts, str) else texts
        if len(texts) != len(images):
            raise UnmirageError(f"there are {len(images)} images for {len(texts)} texts")
        jobs = [lambda scene, text=text: job(scene, text) for text in texts]
        return self._engine.collect(zip(images, jobs, strict=True), rows)


def score_chair(
    captions: Mapping[Any, str],
    truth: Mapping[Any, Iterable[str]] | str | Path,
    vocabulary: str | Path | None = None,
) -> ChairScores:
    """`truth` has each image's objects, or is what `unmirage score chair --truth` takes."""
    options = Options(vocabulary=Path(vocabulary) if vocabulary else None)
    if isinstance(truth, Mapping):
        objects = by_id(((normal_id(key), tuple(names)) for key, names in truth.items()), "truth")
        labels = Labels.of(objects, Path("truth"), options)
    else:
        labels = read_labels(Path(truth), options)
    texts = by_id(((normal_id(key), text) for key, text in captions.items()), "captions")
    return tally(texts, labels.truth(texts), labels.vocabulary).scores()


@contextmanager
def steering(model: Any, method: str = "save", run: str | Path | None = None) -> Iterator[None]:
    """Applies SAVE to your own transformers model, for `generate` with its default cache."""
    opened = Run.open(str(run)) if run else None
    if (recipe := recipe_named(method, opened)).keys() != {"save"}:
        raise UnmirageError(f"{method} is more than steering, which is save alone: use a Captioner")
    blocks, text = model.get_decoder().layers, model.config.get_text_config()
    name = model.name_or_path
    host = _Host(name, Checkpoint(name).fingerprint, model.device, len(blocks), text.hidden_size)
    (part,) = build(recipe, Kit(host, opened)).parts
    assert isinstance(part, Editing) and isinstance(part.edit, Edit)
    edit = part.edit

    def steer(x: Tensor, _: int) -> Tensor:
        if x.shape[1] == 1 and not edit.generated:  # only a prompt is fed several tokens at once
            return x
        return edit.rule(x.flatten(0, 1), edit.vectors.to(x)).view_as(x)

    with editing_outputs({layer: blocks[layer] for layer in edit.layers}, steer):
        yield


@dataclass(frozen=True)
class _Host:
    name: str
    fingerprint: str
    device: torch.device
    depth: int
    width: int


def _several(images: Iterable[ImageLike]) -> Iterable[ImageLike]:
    if isinstance(images, ImageLike):
        raise ImageError("give a list of images, such as [image]")
    return images
