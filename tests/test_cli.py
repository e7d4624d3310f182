"""The commands that need no Ray, and the mistakes that are refused before it starts."""

import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from unmirage.actors.tasks import Record
from unmirage.engine.method import BASE
from unmirage.errors import UnmirageError
from unmirage.settings import RecordSettings
from unmirage.storage import Place
from unmirage.workflows.budget import within_budget
from unmirage.workflows.cli import COMMANDS, main
from unmirage.workflows.config import Config, EvalConfig, parse
from unmirage.workflows.pipeline import Pipeline


def refusal(*argv):
    with pytest.raises(SystemExit) as caught:
        main([str(word) for word in argv])
    assert "\n" not in caught.value.code
    return caught.value.code


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--data", "nowhere"], "--data nowhere is not a folder"),
        (["--model", "no/such/model"], "--model no/such/model is neither a folder nor"),
        (["--record.layers", "1", "4"], "--record.layers 4 is out of range: the model has 0 to 3"),
        (["--sharegpt4v", "absent.json"], "absent.json: No such file"),
        (["--vocabulary", "absent.txt"], "cannot read absent.txt"),
        (
            ["--rewards", "clip", "--reward.backbone", "ViT-Z"],
            "--reward.backbone ViT-Z was not found",
        ),
        (["--sae.k", "0"], "k must be above 0"),
        (["--methods", "vcd:alfa=1"], "method vcd:alfa=1: alfa"),
        (["--methods", "opera"], "there is no method 'opera'"),
        (["--out", "session/runtime_resources/job/run"], "would vanish with the job"),
        (["--methods", "base+vcd"], "joins no other method"),
        (["--methods", "save:layer=9,alpha=1"], "needs layer 9"),
        (["--out", "nowhere://run"], "cannot open nowhere://run"),
        (["--search.methods", "save+opera"], "cannot search 'opera'"),
        (["--prompt", "why " * 60_000], "over 200,000 characters"),
        (["--data", "s3://name:key@bucket/coco"], "in the environment"),
        (["--config", "absent.yaml"], "cannot read absent.yaml"),
    ],
)
def test_a_mistake_is_one_line_before_ray_starts(
    flags, message, sample, tiny_model, tiny_clip, tmp_path, monkeypatch
):
    monkeypatch.setattr("ray.init", None)
    sound = ["--data", sample, "--out", tmp_path, "--model", tiny_model("smolvlm")]
    assert message in refusal("run", *sound, "--reward.backbone", tiny_clip, *flags)


def test_a_missing_image_or_stage_is_named(sample, tiny_model, tmp_path):
    data = shutil.copytree(sample, tmp_path / "data")
    flags = "--data", data, "--out", tmp_path / "run", "--model", tiny_model("smolvlm")
    assert "run `unmirage sae-train`" in refusal("tune", *flags)
    for image in 20, 21:
        (data / f"test/{image:012}.jpg").unlink()
    assert "000000000020.jpg" in refusal("sae-train", *flags)


def test_flags_override_yaml_which_overrides_the_benchmark(tmp_path):
    (file := tmp_path / "c.yaml").write_text("prompt: Look.\nsae: {k: 4, epochs: 2}")
    config = parse(Config, ["--config", str(file), "--sae.k", "8"], "", "")
    assert (config.prompt, config.sae.k, config.sae.epochs) == ("Look.", 8, 2)
    assert parse(EvalConfig, ["--benchmark", "pope"], "", "").max_new_tokens == 16
    assert parse(EvalConfig, ["--benchmark=pope", "--max-new-tokens=2"], "", "").max_new_tokens == 2
    file.write_text("sae: {kk: 4}")
    assert "sae.kk: there is no such setting: did you mean sae.k?" in refusal(
        "run", "--config", file
    )


def test_caption_writes_rows_in_order_that_score_reads(engine, sample, tmp_path, capsys):
    files, out = sorted((sample / "test").iterdir()), tmp_path / "captions.jsonl"
    flags = ["--model", engine.settings.model, "--dtype", "float32", "--max-new-tokens", "24"]
    main(["caption", str(sample / "test"), *flags, "--method", "base", "--out", str(out)])
    assert [json.loads(line) for line in out.read_text().splitlines()] == [
        {"image": str(file), "image_id": int(file.stem), "caption": answer.text}
        for file, answer in zip(files, engine.map(BASE.answer, files), strict=True)
    ]
    main(["score", "chair", str(out), "--truth", str(sample), "--json"])
    assert json.loads(capsys.readouterr().out)["captions"] == 5


def test_caption_goes_on_past_a_broken_image_and_then_fails(engine, pictures, tmp_path, capsys):
    (tmp_path / "a.jpg").write_text("broken")
    pictures[0].save(tmp_path / "b.jpg")
    assert "1 of 2 images" in refusal("caption", tmp_path, "--model", engine.settings.model)
    printed = capsys.readouterr()
    assert json.loads(printed.out)["image_id"] == "b.jpg"
    assert "a.jpg cannot be read" in printed.err
    assert "unguarded" in printed.err


@pytest.mark.parametrize("method", ["tuned", "psrd:tau=30"])
def test_a_learnt_method_needs_a_run(engine, sample, method):
    model = engine.settings.model
    assert "--run" in refusal("caption", sample / "test", "--model", model, "--method", method)


def test_a_recording_that_the_disk_cannot_hold_is_refused_and_a_budget_picks_images(
    sample, tiny_model, tmp_path, monkeypatch
):
    (shard := Place.at(tmp_path / "shard")).write(bytes(4000))
    pilot = SimpleNamespace(summary={"images": 4}, shards={shard: 200})
    monkeypatch.setattr(Pipeline, "map", lambda *_: pilot)
    monkeypatch.setattr(Place, "free", lambda _: 5000)
    pipeline = Pipeline(Config(tiny_model("smolvlm"), data=sample, out=str(tmp_path / "run")))
    pipeline.run.begin(pipeline.model, "weights", "model")

    def chosen(tokens):
        record = Record(pipeline.model, RecordSettings((1,), tokens=tokens))
        return within_budget(pipeline, record, pipeline.splits.train)

    assert len(chosen(220)) == 5
    with pytest.raises(
        UnmirageError, match=r"12 images takes about 12.0kB.*5.00kB free.*--record.stream"
    ):
        chosen(None)


def test_check_needs_no_run_and_keeps_each_rows_fields(engine, sample, tmp_path, capsys):
    rows = [
        {"image_id": 20, "caption": "A cat sits. There is a dog.", "score": 1},
        {"id": 20, "text": ""},
    ]
    (file := tmp_path / "rows.json").write_text(json.dumps(rows))
    flags = [file, "--model", engine.settings.model, "--tau", 99]
    assert "lacks these images: 20" in refusal("check", *flags, "--images", tmp_path)
    assert "would overwrite" in refusal("check", *flags, "--out", file)
    main(["check", *map(str, flags), "--images", str(sample)])
    first, empty = map(json.loads, capsys.readouterr().out.splitlines())
    assert [phase["doubted"] for phase in first.pop("check")["phases"]] == [["cat"], ["dog"]]
    assert first == rows[0]
    assert empty["check"] == {"score": None, "doubtful": False, "phases": []}


def test_the_default_model_is_guarded_by_its_preset_and_the_lowest_tau_is_the_base(sample, capsys):
    def row(*flags):
        image = sample / "test/000000000020.jpg"
        main(["caption", str(image), "--max-new-tokens", "20", "--dtype", "float32", *flags])
        printed = capsys.readouterr()
        assert "unguarded" not in printed.err
        return json.loads(printed.out)

    assert isinstance(row()["score"], float)
    assert row("--method", "guard:tau=-inf")["caption"] == row("--method", "base")["caption"]


@pytest.mark.parametrize("command", [[], *([name] for name in COMMANDS)])
def test_help_imports_nothing_heavy(command):
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    script += "; from unmirage.workflows.cli import COMMANDS, main; main()"
    done = subprocess.run([sys.executable, "-c", script, *command, "-h"], capture_output=True)
    assert (done.returncode, b"usage" in done.stdout) == (0, True)
    assert not {b"torch", b"ray", b"numpy", b"transformers"} & set(done.stderr.split())


def test_the_doctor_reports_each_topic_and_fails_on_a_problem(tiny_model, tmp_path, capsys):
    main(["doctor", "--model", tiny_model("llava"), "--out", str(tmp_path)])
    report = capsys.readouterr().out
    for finding in "torch 2", "models run on", f"{tmp_path} can be written", "by Llava, and its":
        assert finding in report
    assert "problem with: model" in refusal("doctor", "--model", tmp_path, "--out", tmp_path)
