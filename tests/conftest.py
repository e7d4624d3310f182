import os
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="session")
def data():
    """Real COCO photographs, benchmark files and outputs that others scored."""
    folder = ROOT / os.environ.get("UNMIRAGE_TEST_DATA", "../shared/data")
    if not folder.is_dir():
        pytest.skip("no real data here: set UNMIRAGE_TEST_DATA")
    return folder.resolve()


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UNMIRAGE_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("RAY_ADDRESS", raising=False)
        yield


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """From the name of a builder in tests/tiny.py to a folder that holds that model."""
    from tests import tiny

    return cache(lambda name, seed=0: tiny.save_model(name, tmp_path_factory.mktemp(name), seed))


@pytest.fixture(scope="session")
def tiny_clip(tmp_path_factory):
    from tests import tiny

    return tiny.save_clip(tmp_path_factory.mktemp("clip"))


@pytest.fixture(scope="session")
def engine(tiny_model):
    from unmirage.engine.engine import Engine
    from unmirage.settings import ModelSettings

    return Engine(ModelSettings(tiny_model("smolvlm"), dtype="float32", max_new_tokens=24))


@pytest.fixture(scope="session")
def pictures():
    """Smooth random pictures: square, wide, tall and small."""
    random = np.random.default_rng(0)
    return [
        Image.fromarray(random.integers(0, 256, (4, 4, 3), dtype=np.uint8)).resize(size)
        for size in [(64, 64), (96, 40), (40, 80), (24, 30), (70, 50)]
    ]


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    """The built-in COCO root."""
    from unmirage.datasets.builtin import write_sample

    write_sample(root := tmp_path_factory.mktemp("sample"))
    return root


@pytest.fixture
def no_ray(monkeypatch):
    """Does the actors' and Train's work in this process, for tests of what lies around it."""
    import torch

    from unmirage.actors import pool
    from unmirage.actors.crew import Crew
    from unmirage.curves import Curves
    from unmirage.datasets.shards import as_block
    from unmirage.training import fit
    from unmirage.workflows.pipeline import Pipeline

    meter = SimpleNamespace(
        begin=lambda _: 1,
        report=lambda *_: None,
        note=lambda *_: None,
        showing=lambda *_: nullcontext(),
    )

    def through_actors(blocks, actor, arguments, crew):
        replies = [actor(*arguments)(as_block(*block)) for block in blocks]
        return SimpleNamespace(iter_rows=lambda: ({k: v for k, (v,) in r.items()} for r in replies))

    def train(learner, device, folder, *_):
        fit(
            made := learner(device=torch.device("cpu")),
            folder / ".checkpoint",
            curves=Curves(folder),
        )
        return made.finish(folder)

    monkeypatch.setattr(Pipeline, "crew", Crew(1, 2, 0, True))
    monkeypatch.setattr(Pipeline, "meter", meter)
    monkeypatch.setattr(pool, "through_actors", through_actors)
    monkeypatch.setattr("unmirage.workflows.stages.train", train)
    monkeypatch.setattr("unmirage.workflows.job.connect", lambda *_: nullcontext(Pipeline.crew))
    monkeypatch.setattr("unmirage.workflows.job.Meter.start", lambda: meter)
