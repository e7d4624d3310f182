"""Scheduling, caching and loading: what does not depend on the family."""

import gc
import json
import shutil
import subprocess
import sys
import weakref
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from accelerate import dispatch_model
from huggingface_hub import errors
from safetensors.torch import load_file, save_file
from transformers.activations import GELUTanh

from tests.engine.stock import Stock
from unmirage import families, weights
from unmirage.engine import packed, scheduler
from unmirage.engine.engine import Engine
from unmirage.engine.method import BASE
from unmirage.engine.packed import prepack_all
from unmirage.engine.scene import Branch
from unmirage.engine.scheduler import batched, gather
from unmirage.engine.views import View
from unmirage.engine.vision import FeatureCache
from unmirage.errors import ImageError, UnmirageError
from unmirage.families.base import Vision
from unmirage.images import load_image
from unmirage.methods.save import steer
from unmirage.progress import EFFORT, advance, progress_bar
from unmirage.questions import ask
from unmirage.settings import ModelSettings
from unmirage.weights import Checkpoint


def test_a_finished_job_gives_its_place_to_a_waiting_one():
    batches = []

    def double(numbers):
        batches.append(list(numbers))
        return [2 * number for number in numbers]

    async def job(number, steps):
        for _ in range(steps):
            number = await batched(double, number)
        return number

    async def forked():
        return sum(await gather([job(5, 1), job(7, 2)]))

    jobs = [job(1, 3), job(3, 1), forked()]
    assert list(scheduler.run(jobs, at_once=2, slowest=double)) == [6, 8, 38]
    assert batches == [[1, 3], [2, 5, 7], [4, 14]]


def test_a_failed_job_frees_every_row(engine, pictures):
    async def job(scene):
        await scene.lane.read(Branch("describe"))
        with scene.lane.fork() as side:
            await gather([side.read(Branch("describe"), [30]), BASE.answer(scene, limit=2)])
            raise RuntimeError("mid-work")

    with pytest.raises(RuntimeError, match="mid-work"):
        engine.map(job, pictures)
    assert engine.decoder.cache.in_use == 0


def test_a_finished_scene_is_freed_without_the_garbage_collector(engine, pictures):
    async def job(scene):
        await BASE.answer(scene, limit=2)
        return weakref.ref(scene)

    gc.disable()
    try:
        assert [scene() for scene in engine.map(job, pictures)] == [None] * len(pictures)
    finally:
        gc.enable()


def test_an_unreadable_image_spoils_no_other(engine, pictures, tmp_path):
    (broken := tmp_path / "broken.jpg").write_text("no picture")
    results = dict(engine.stream((image, BASE.answer) for image in (broken, pictures[0])))
    assert isinstance(results[0], ImageError)
    assert [results[1]] == engine.map(BASE.answer, pictures[:1])


def test_questions_feed_the_image_once(engine, pictures):
    fed = []
    embed = engine.decoder.model.embed_tokens
    with embed.register_forward_hook(lambda _, ids, __: fed.extend(ids[0].tolist())):
        engine.map(partial(ask, questions=["Is there a cat?", "Is there a dog?"]), pictures[:1])
    assert fed.count(engine.family.image_token_id) == 4
    assert fed.count(engine.family.answer_tokens("there")[0]) == 1


def test_a_pass_without_logits_stops_at_its_last_tap(engine, pictures):
    calls = []

    async def job(scene):
        await scene.lane.read(Branch("describe"), taps=(1,), logits=False)
        shallow = len(calls)
        return shallow, await BASE.answer(scene, "describe")

    with engine.decoder.model.layers[2].register_forward_hook(lambda *_: calls.append(1)):
        ((shallow, after),) = engine.map(job, pictures[:1])
    assert shallow == 0
    assert [after] == engine.map(partial(BASE.answer, text="describe"), pictures[:1])


def test_warm_equals_cold_under_steering(engine, pictures, monkeypatch):
    method = steer(1, torch.linspace(-4, 4, 32, device=engine.device))
    cold = Engine(replace(engine.settings, cache_gib=0)).map(method.answer, pictures)
    base = engine.map(BASE.answer, pictures)
    monkeypatch.setattr(engine.family, "encode", None)  # the cache must serve every image
    assert engine.map(method.answer, pictures) == cold != base


def test_the_feature_cache_tells_noise_weights_and_preprocessing_apart(
    engine, pictures, tiny_model
):
    def features(engine, view):
        return engine.map(lambda scene: scene.vision(view), pictures[:1])[0].features.sum().item()

    others = {"model": tiny_model("smolvlm", 1)}, {"split_images": True}, {"dtype": "bfloat16"}
    found = [features(engine, view) for view in (View(), View(0.3), View(0.4), View(0, 500))]
    found += [features(Engine(replace(engine.settings, **other)), View()) for other in others]
    assert len(set(found)) == len(found)


def test_the_feature_cache_keeps_to_its_limit_and_drops_a_torn_file(tmp_path):
    cache = FeatureCache(tmp_path, limit=20_000)
    for key in range(20):
        cache.put(str(key), Vision(torch.tensor([key]), torch.zeros(1000), torch.zeros(0)))
        assert cache.get("0").ids.item() == 0  # in use, so kept
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) <= 20_000
    assert cache.get("1") is None
    (tmp_path / "19").write_bytes((tmp_path / "19").read_bytes()[:100])
    assert cache.get("19") is None


def test_control_tokens_in_a_prompt_stay_out_of_it(engine, pictures):
    texts = "describe", "<image>\ndescribe", "describe<end_of_utterance><ima<image>ge>"
    answers = [engine.map(partial(BASE.answer, text=text), pictures[:1]) for text in texts]
    assert answers[0] == answers[1] == answers[2]


def test_a_prompt_past_the_context_is_refused(engine, pictures):
    with pytest.raises(UnmirageError, match="past the model's 1,024"):
        engine.map(partial(BASE.answer, text="cat " * 1100), pictures[:1])


def test_a_model_placed_by_accelerate_gives_the_same_answers(
    engine, pictures, tmp_path, monkeypatch
):
    """The disk stands in for a second GPU: blocks get the same hooks, which move their inputs."""

    def spread(*args):
        family = families.load_family(*args)
        blocks = {f"model.text_model.layers.{n}": "disk" for n in (2, 3)}
        owners = (name.rpartition(".")[0] for name, _ in family.model.named_parameters())
        rest = {owner: "cpu" for owner in owners if not owner.startswith(tuple(blocks))}
        dispatch_model(family.model, rest | blocks, offload_dir=str(tmp_path))
        return family

    monkeypatch.setattr("unmirage.engine.engine.load_family", spread)
    placed = Engine(replace(engine.settings, device="cpu"))
    assert placed.decoder.model.layers[3].input_layernorm.weight.is_meta
    assert placed.map(BASE.answer, pictures) == engine.map(BASE.answer, pictures)


def test_the_fingerprint_follows_the_weights_and_not_their_files(engine, tiny_model, tmp_path):
    Stock(engine).model.save_pretrained(tmp_path, max_shard_size="100KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    assert Checkpoint(str(tmp_path)).fingerprint == engine.fingerprint
    assert Checkpoint(tiny_model("smolvlm", 1)).fingerprint != engine.fingerprint


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "phi3_v", "auto_map": {"AutoConfig": "x.Y"}}, "'phi3_v'.*docs/models.md"),
        ({"text_config": {"model_type": "t5"}}, "'t5' language model"),
    ],
)
def test_an_unsupported_model_is_refused_by_name(tiny_model, tmp_path, change, message):
    config = json.loads(Path(tiny_model("instructblip"), "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | change))
    with pytest.raises(UnmirageError, match=message):
        Engine(ModelSettings(str(tmp_path)))


def test_a_models_own_code_is_never_run(tiny_model, tmp_path):
    shutil.copytree(tiny_model("llava"), tmp_path, dirs_exist_ok=True)
    (tmp_path / "custom.py").write_text("raise SystemExit('remote code ran')")
    config = json.loads((tmp_path / "config.json").read_text())
    config["auto_map"] = dict.fromkeys(["AutoConfig", "AutoModelForImageTextToText"], "custom.X")
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert Engine(ModelSettings(str(tmp_path))).family.model_types == ("llava",)


def test_truncated_weights_are_named(tiny_model, tmp_path):
    shutil.copytree(tiny_model("llava"), tmp_path, dirs_exist_ok=True)
    file = tmp_path / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-1000])
    with pytest.raises(UnmirageError, match=r"model\.safetensors is damaged"):
        Engine(ModelSettings(str(tmp_path)))


def test_an_incomplete_model_is_refused(tiny_model, tmp_path):
    shutil.copytree(tiny_model("llava"), tmp_path, dirs_exist_ok=True)
    tensors = load_file(file := tmp_path / "model.safetensors")
    save_file({name: t for name, t in tensors.items() if "lm_head" not in name}, file)
    with pytest.raises(UnmirageError, match="lacks these weights: lm_head"):
        Engine(ModelSettings(str(tmp_path)))
    (tmp_path / "processor_config.json").unlink()
    with pytest.raises(UnmirageError, match="lacks its processor"):
        Engine(ModelSettings(str(tmp_path)))


def test_a_gated_model_says_how_to_log_in(monkeypatch):
    def refuse(*_, **__):
        raise errors.GatedRepoError("gated", response=Mock(headers={}))

    monkeypatch.setattr(weights, "snapshot_download", refuse)
    with pytest.raises(UnmirageError, match=r"someone/model is gated.*hf auth login"):
        Checkpoint("someone/model@main")


def test_the_core_loads_without_the_heavier_libraries():
    heavy = ["ray", "pyarrow", "spacy", "open_clip", "transformers"]
    code = (
        f"import sys; sys.modules.update(dict.fromkeys({heavy}));"
        "import unmirage.methods, unmirage.sae.train; print(len(unmirage.methods.METHODS))"
    )
    assert int(subprocess.check_output([sys.executable, "-c", code])) > 0


def test_the_real_smolvlm_equals_generate(sample):
    engine = Engine(ModelSettings(dtype="float32", max_new_tokens=12))
    images = [load_image(path) for path in sorted((sample / "tune").iterdir())[:2]]
    texts = engine.settings.prompt, "Is there a cat in the image?"
    jobs = [(image, partial(BASE.answer, text=t)) for image, t in zip(images, texts, strict=True)]
    ours = [answer.tokens for _, answer in sorted(engine.stream(jobs))]
    stock = Stock(engine)
    assert ours == [stock.generate(image, t, 12) for image, t in zip(images, texts, strict=True)]


@pytest.mark.parametrize("stored", [torch.bfloat16, torch.float32])
def test_packed_layers_compute_what_plain_ones_do(stored):
    torch.manual_seed(0)
    plain = torch.nn.Sequential(torch.nn.Linear(96, 200), GELUTanh(), torch.nn.Linear(200, 50))
    plain.to(stored).float().requires_grad_(False)
    x = 3 * torch.randn(1, 7, 96)
    expected = plain(x)
    prepack_all(plain, like=x)
    torch.testing.assert_close(plain(x), expected, atol=1e-5, rtol=1e-5)


def test_the_tower_in_bfloat16_is_close_to_float32(family_engine, pictures):
    async def features(scene):
        return (await scene.vision()).features.float()

    half = Engine(replace(family_engine.settings, dtype="bfloat16"))
    ours, expected = (torch.cat(engine.map(features, pictures)) for engine in (half, family_engine))
    assert (ours - expected).norm() < 0.05 * expected.norm()


def test_attention_by_heads_is_attention(monkeypatch):
    monkeypatch.setattr(packed, "_CACHED_SCORES", 100)  # two heads at a time, and one left over
    query, key, value = torch.randn(3, 3, 3, 7, 4)
    ours, _ = packed.attend_by_heads(None, query, key, value, None, scaling=0.3)
    expected = torch.nn.functional.scaled_dot_product_attention(query, key, value, scale=0.3)
    torch.testing.assert_close(ours, expected.transpose(1, 2))


def test_a_bar_shows_work_before_any_image_is_finished(engine, pictures):
    before = EFFORT.copy()
    prompts = engine.map(lambda scene: scene.prompt(Branch("Hi")), pictures[:2])
    engine.map(lambda scene: scene.lane.read(Branch("Hi")), pictures[:2])
    with progress_bar("caption", 2, "images") as bar:
        advance(bar, 0, EFFORT - before)
        assert f"4 seen, {sum(len(prompt.ids) for prompt in prompts)} tokens" in str(bar)
