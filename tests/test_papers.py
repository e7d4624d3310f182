"""Each paper's table, on a tiny model of its family and with its sizes scaled down."""

import json
import re
import shutil

import pytest
import yaml

from tests.conftest import ROOT
from tests.metrics import conftest as metrics
from tests.metrics.test_amber import save_pipeline
from tests.test_exchange import save_vlm_sae
from unmirage.storage import Place
from unmirage.workflows.cli import main

judge = metrics.judge
FAMILIES = {
    "save-llava16": "llava_next_mistral",
    "save-llava-next": "llava_next",
    "save-qwen2-vl": "qwen2_vl",
    "psrd-amber": "llava",
}


@pytest.fixture
def fetched(sample, tmp_path):
    """The built-in sample, laid out as `unmirage fetch` would."""
    data, image = Place.at(tmp_path / "data"), "000000000020.jpg"
    for ours, theirs in ("train", "train2014"), ("test", "val2014"):
        shutil.copytree(sample / ours, (data / "coco" / theirs).uri)
        labels = (sample / f"annotations/instances_{ours}.json").read_bytes()
        (data / f"coco/annotations/instances_{theirs}.json").write(labels)
    for name in f"mmhal/images/{image}", "amber/images/AMBER_1.jpg":
        (data / name).write((sample / "test" / image).read_bytes())
    question = {"question_id": 1, "image": image, "text": "Is there a cat?", "label": "yes"}
    mmhal = dict.fromkeys(["image_id", "question", "gt_answer", "question_type"], "cat")
    files = {
        "chair/save.jsonl": [{"image_id": 20}, {"image_id": 21}],
        **{f"pope/coco_pope_{k}.json": [question] for k in ("random", "popular", "adversarial")},
        "mmhal/response_template.json": [mmhal | {"image_src": image, "image_content": ["cat"]}],
        "amber/annotations.json": [
            {"id": 1, "type": "generative", "truth": ["cat"], "hallu": ["dog"]}
        ],
        "amber/query/query_generative.json": [
            {"id": 1, "image": "AMBER_1.jpg", "query": "describe"}
        ],
        "amber/relation.json": {"cat": [], "dog": []},
    }
    for name, content in files.items():
        (data / name).write_json(content)
    (data / "amber/safe_words.txt").write(b"light")
    return data


def test_every_table_is_tested():
    assert {file.stem for file in ROOT.glob("configs/papers/*")} == FAMILIES.keys()


@pytest.mark.slow
@pytest.mark.parametrize("table", FAMILIES)
def test_a_table_runs_and_shows_the_published_figures(
    table,
    fetched,
    no_ray,
    judge,
    tiny_model,
    tiny_clip,
    tmp_path,
    capsys,
):
    save_vlm_sae(sae := tmp_path / "sae_final_layer2_8x_norm.pkl")
    save_pipeline(tmp_path / "spacy")
    text = (ROOT / f"configs/papers/{table}.yaml").read_text()
    for large, small in {
        r"sae=hf-hub:[^,]*,feature=\d+": f"sae={sae},feature=7",
        r"layer=\d+": "layer=1",
        r"record: {.*}": "record: {layers: [1]}",
        r"k: 256": "k: 4",
        r"max_new_tokens: \d{3}": "max_new_tokens: 24",
    }.items():
        text = re.sub(large, small, text)
    (tmp_path / "table.yaml").write_text(text)
    judge.reply = lambda _: "Rating: 4"
    flags = "--model", tiny_model(FAMILIES[table]), "--out", tmp_path / "run", *judge.flags
    flags += "--reward.backbone", tiny_clip, "--spacy-pipeline", tmp_path / "spacy"
    flags += "--vti.images", 3, "--vti.masks", 1, "--max-new-tokens", 24
    main(list(map(str, ["reproduce", tmp_path / "table.yaml", "--data", fetched, *flags])))

    printed, parts = capsys.readouterr().out, yaml.safe_load(text)["parts"]
    results = list(tmp_path.glob("run/results-*.json"))
    assert len(results) == len(parts)
    for part in parts.values():
        cells = (rf"\d+\.\d\d +{figure:g}" for figure in part["published"]["base"])
        assert re.search(rf"base +{' +'.join(cells)}", printed)
        measured = (json.loads(file.read_text())["methods"].keys() for file in results)
        assert any(part["published"].keys() <= names for names in measured)
