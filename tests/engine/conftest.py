import pytest

from tests import tiny
from tests.engine.stock import Stock
from unmirage.engine.engine import Engine
from unmirage.settings import ModelSettings


@pytest.fixture(scope="session", params=[m.__name__ for m in tiny.MODELS] + ["smolvlm split"])
def family_engine(request, tiny_model):
    name, _, split = request.param.partition(" ")
    settings = ModelSettings(
        tiny_model(name),
        dtype="float32",
        max_new_tokens=14,
        split_images=bool(split),
        max_pixels=2000,
        batch_size=3,  # fewer rows than images, so that finished rows are refilled
    )
    return Engine(settings)


@pytest.fixture(scope="session")
def stock(family_engine):
    return Stock(family_engine)
