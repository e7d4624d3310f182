"""The Python API, and every Python example in the docs."""

import re
import shutil
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close
from transformers import AutoModelForImageTextToText, AutoProcessor

import unmirage
from tests.conftest import ROOT
from tests.test_exchange import save_vlm_sae
from unmirage.engine.method import BASE
from unmirage.workflows.cli import main

EXAMPLES = {
    f"{page.name}-{number}": code
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.fixture(scope="module")
def captioner(engine):
    with pytest.warns(UserWarning, match="unguarded"):
        return unmirage.Captioner(model=engine.settings.model, dtype="float32", max_new_tokens=24)


def test_it_captions_asks_and_checks_in_order(captioner, engine, pictures):
    assert captioner.caption(iter(pictures)) == engine.map(BASE.answer, pictures)
    questions = ["is there a cat", "describe the dog"]
    alone = [captioner.caption([pictures[at]], questions[at])[0] for at in (0, 1)]
    assert captioner.ask(pictures[:2], questions) == alone
    checked = captioner.check(pictures[:2], ["A cat sits.", "A dog."], tau=99)
    assert [phase.doubted for (phase,) in checked] == [("cat",), ("dog",)]


def test_a_mistake_is_named(captioner, pictures):
    for mistake, message in [
        (lambda: captioner.caption("photo.jpg"), "a list of images"),
        (lambda: captioner.caption(["absent.jpg"]), "absent.jpg cannot be read"),
        (lambda: captioner.ask(pictures, ["one"]), "5 images for 1 texts"),
        (lambda: unmirage.Captioner(max_tokens=3), "did you mean max_new_tokens"),
        (lambda: unmirage.steering(None, "vcd").__enter__(), "more than steering"),
    ]:
        with pytest.raises(unmirage.UnmirageError, match=message):
            mistake()


def test_scoring_joins_ids_however_they_are_spelt():
    scores = unmirage.score_chair(
        {"000042": "A cat and a dog.", 7: "A bus."}, {42: ["cat"], "7": ["bus"]}
    )
    assert (scores.chair_s, round(scores.chair_i), scores.recall) == (50, 33, 100)


@pytest.mark.parametrize("generated", [False, True])
def test_steering_a_users_model_equals_the_engines(tiny_model, pictures, tmp_path, generated):
    save_vlm_sae(file := tmp_path / "sae_final_layer2_8x_norm.pkl")
    name, method = (
        tiny_model("llava"),
        f"save:sae={file},feature=7,strength=90,generated={generated}",
    )
    ours = unmirage.Captioner(method=method, model=name, dtype="float32", max_new_tokens=12)
    model, processor = (
        AutoModelForImageTextToText.from_pretrained(name),
        AutoProcessor.from_pretrained(name),
    )
    prompt = ours._engine.family.template("describe", with_image=True)
    inputs = processor(images=pictures[0], text=prompt, return_tensors="pt")

    def written():
        tokens = model.generate(**inputs, max_new_tokens=12, do_sample=False)
        return tokens[0, inputs["input_ids"].shape[1] :]

    plain = written()
    with unmirage.steering(model, method):
        steered = written()
    (answer,) = ours.caption(pictures[:1], "describe")
    assert steered.tolist()[: len(answer.tokens)] == answer.tokens
    assert not torch.equal(steered, plain)
    assert_close(written(), plain)


def test_the_api_does_not_import_ray():
    script = "import sys, unmirage; unmirage.Captioner; sys.exit('ray' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_in_the_docs_runs(name, sample, no_ray, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copy(sample / "test/000000000020.jpg", "photo.jpg")
    if "runs/first" in EXAMPLES[name]:
        small = "--images.train 3 --max-new-tokens 8 --record.layers 22 --sae.expansion 1"
        main(["sae-train", "--data", str(sample), "--out", "runs/first", *small.split()])
        capsys.readouterr()
    exec(EXAMPLES[name], {})
    assert capsys.readouterr().out.strip()
