"""The settings of the benchmarks. This module imports nothing slow, so that --help stays quick."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

BenchmarkName = Literal[
    "chair", "pope", "amber", "amber-yes-no", "objhal", "mmhal", "mme", "mmvet", "aokvqa"
]
PopeKind = Literal["random", "popular", "adversarial"]


@dataclass(frozen=True)
class Options:
    """How a benchmark is built and scored. Each reads only the settings that concern it."""

    partial: bool = False
    """Score the questions that have an answer, and ask those that have an image, where a gap
    would be an error. The result does not compare with published ones."""
    answer_field: str | None = None
    """The field of a saved row that holds the model's answer, where several could."""
    split: str | None = None
    """The one split of a COCO root to read. By default, all of them."""
    vocabulary: Path | None = None
    """CHAIR, Object HalBench: a word table. By default the COCO root's synonyms.txt, or else
    the built-in one."""
    image_list: Path | None = None
    """CHAIR: ask only about the images that the rows of this file name, such as a paper's."""
    objects: Path | None = None
    """Object HalBench: the COCO root, or a JSON map from image id to object names."""
    pope_kind: PopeKind = "adversarial"
    """POPE built from a COCO root: how the absent objects are chosen."""
    pope_images: int = 500
    """POPE built from a COCO root: how many images to ask about, at most."""
    pope_seed: int = 0
    """POPE built from a COCO root: chooses the images and the random objects."""
    direct_answer: bool = False
    """A-OKVQA: open answers in place of multiple choice."""
    spacy_pipeline: str = "en_core_web_lg"
    """AMBER: the name or folder of the spaCy pipeline that gives nouns and word vectors."""
    judge_url: str | None = None
    """Judged benchmarks: an OpenAI-compatible endpoint, such as http://localhost:8000/v1."""
    judge_model: str | None = None
    """The model's name at that endpoint."""
    judge_key_variable: str = "OPENAI_API_KEY"
    """The environment variable that holds the endpoint's key, if it wants one."""
    judge_prompt: Path | None = None
    """A prompt template in place of our own wording, such as the benchmark's official one."""
    judge_cache: Path | None = None
    """The folder that keeps the judge's replies. By default, judge/ in unmirage's cache."""
    judge_workers: int = 4
    """Requests to the judge in flight at once."""
    judge_retries: int = 5
    """Further tries after a request fails, with growing pauses."""
