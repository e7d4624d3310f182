"""Every stage on an embedded Ray, with tiny models of two families and only --model changed."""

import json
import shutil
import signal

import pytest
from PIL import Image

from tests.on_ray.processes import BIN, watch
from unmirage.methods.names import recipe_named
from unmirage.run import Run
from unmirage.sae.exchange import load_foreign
from unmirage.workflows.cli import main


@pytest.fixture(scope="module")
def flags(sample, tiny_clip):
    small = "--max-new-tokens 24 --elicit.max-new-tokens 24 --search.trials 3 --sae.k 4"
    return [
        "--data",
        str(sample),
        "--dtype",
        "float32",
        "--reward.backbone",
        tiny_clip,
        *small.split(),
    ]


@pytest.fixture(scope="module")
def finished(flags, tiny_model, tmp_path_factory):
    """A run that was interrupted after its first shard, and then given the same command again."""
    out = tmp_path_factory.mktemp("run")
    command = BIN / "unmirage", "run", *flags, "--model", tiny_model("llava_next"), "--out", out
    command += "--cluster.shard-size", 1, "--rewards", "residual", "clip"
    written = {}

    def interrupt(process):
        if not written and (receipts := list(out.glob("residuals/*/*.receipt.json"))):
            written.update({file: file.stat().st_mtime_ns for file in receipts})
            process.send_signal(signal.SIGINT)

    first = watch(*command, meanwhile=interrupt)
    return out, written, first, watch(*command)


def check_results(out, tried=("guard", "psrd", "save")):
    methods = json.loads((out / "results.json").read_text())["methods"]
    for name in "base", "tuned":
        assert {"chair_s", "chair_i", "recall", "words", "repetition", "seconds"} <= methods[
            name
        ].keys()
        assert methods[name]["captions"] == 5
    search = Run.open(str(out)).finished("search").summary
    assert ["+".join(trial["recipe"]) for trial in search["trials"]] == ["", *tried]
    assert methods["tuned"]["recipe"] == search["recipes"]["tuned"]


def test_ctrl_c_leaves_no_process_and_the_run_continues_from_its_shards(finished):
    out, written, first, second = finished
    assert (first.code, first.survivors) == (130, []), first.output
    assert (second.code, second.survivors) == (0, []), second.output
    assert written == {file: file.stat().st_mtime_ns for file in written}
    receipts = [json.loads(file.read_text()) for file in out.glob("residuals/*/*.receipt.json")]
    assert sorted(int(image) for receipt in receipts for image in receipt["ids"]) == [*range(1, 13)]
    check_results(out)


def test_the_embedded_ray_keeps_to_loopback_and_keeps_quiet(finished):
    *_, first, second = finished
    assert second.addresses
    assert not first.beyond_loopback | second.beyond_loopback
    assert not [word for word in ("INFO", "Warning", ".cc:", "pid=") if word in second.output]


def test_nothing_in_a_run_is_pickled(finished):
    reports = {".html", ".md", ".csv"}
    suffixes = {file.suffix for file in finished[0].rglob("[!.]*") if file.is_file()}
    assert suffixes == {".json", ".jsonl", ".parquet", ".safetensors", ".tfevents"} | reports


def test_a_moved_run_captions_as_its_evaluation_did(finished, sample, tmp_path, capsys, tiny_model):
    run = shutil.copytree(finished[0], tmp_path / "moved")
    stage = json.loads((run / "results.json").read_text())["methods"]["tuned"]["stage"]
    evaluated = {row["id"]: row["text"] for row in Run.open(str(run)).finished(stage).rows()}

    def captions(*flags):
        main(["caption", str(sample / "test"), "--run", str(run), *flags])
        rows = map(json.loads, capsys.readouterr().out.splitlines())
        return {str(row["image_id"]): row["caption"] for row in rows}

    assert captions() == evaluated
    assert captions("--method", "save:layer=1,alpha=1+psrd:tau=100") != captions("--method", "base")
    both = "save:layer=1,alpha=1+guard:tau=0"
    main(["pack", "--run", str(run), "--out", str(tmp_path / "pack"), "--method", both])
    capsys.readouterr()
    assert captions("--run", str(tmp_path / "pack")) == captions("--method", both)
    assert {path.name for path in (tmp_path / "pack").iterdir()} == {
        "run.json",
        "features",
        "head",
        "search",
    }
    with pytest.raises(SystemExit, match="differ"):
        captions("--model", tiny_model("llava_next", 1))


def test_a_finished_run_needs_no_ray_and_refuses_to_test_on_what_it_learnt_from(
    finished, flags, sample, monkeypatch, capsys
):
    monkeypatch.setattr("ray.init", None)
    out = ["--out", str(finished[0]), "--cluster.shard-size", "1"]
    main(["run", *flags, *out])
    assert "CHAIR_S" in capsys.readouterr().out
    pope = ["--benchmark", "pope", "--truth", str(sample), "--split", "train", "--methods", "psrd"]
    with pytest.raises(SystemExit, match="has learnt from 12 of these images"):
        main(["eval", "--data", str(sample), *out, *pope])


def test_a_run_shows_its_doubts_checks_other_captions_and_exports(
    finished, sample, tmp_path, capsys
):
    run, images, written = str(finished[0]), str(sample / "test"), tmp_path / "captions.jsonl"
    main(
        [
            "caption",
            images,
            "--run",
            run,
            "--method",
            "guard:tau=-99",
            "--phases",
            "--out",
            str(written),
        ]
    )
    main(["check", str(written), "--run", run, "--tau", "99"])
    rows = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert len(rows) == 5
    for row in rows:
        assert "".join(phase["text"] for phase in row["phases"]).strip() == row["caption"]
        assert (row["doubtful"], row["check"]["doubtful"]) == (False, row["score"] is not None)
    main(["export", "--run", run, "--out", str(tmp_path)])
    assert load_foreign(str(tmp_path / "layer-1")).weights == Run.open(run).weights


def test_the_analyses_draw_every_figure(finished, flags, tmp_path):
    run = shutil.copytree(finished[0], tmp_path / "run")
    few = "--analysis.alphas 0.3 --analysis.rejected 0.3 --cluster.shard-size 1"
    main(["analyze", *flags, "--out", str(run), *few.split()])
    assert len([Image.open(file).verify() for file in run.glob("analysis/*.png")]) == 9
    save, psrd = (
        json.loads((run / f"analysis/{name}.json").read_text()) for name in ("save", "psrd")
    )
    assert len(set(save["loss"].values())) == 4
    assert list(psrd["rewards"]["things"]) == ["untuned", "clip", "residual", "ask"]


@pytest.mark.slow
def test_another_family_and_a_benchmark_with_a_learnt_baseline(
    flags, tiny_model, sample, tmp_path, capsys
):
    """The SAE learns from a stream here, and only the residual reward is trained."""
    others = "--record.stream --record.tokens 700 --sae.batch-size 32"
    others += " --rewards residual --probe.at answer"
    main(
        ["run", *flags, "--model", tiny_model("qwen2_vl"), "--out", str(tmp_path), *others.split()]
    )
    check_results(tmp_path, tried=("guard", "save", "save+guard"))
    assert not (tmp_path / "residuals").exists()
    assert all(
        m["fvu"] < 0.9 for m in Run.open(str(tmp_path)).finished("sae").summary["layers"].values()
    )

    pope = ["--truth", str(sample), "--split", "test"]
    title = f"pope-{sample.name}-test-adversarial"
    vti = ["--methods", "vti", "--vti.masks", "1"]
    main(
        ["eval", "--data", str(sample), "--out", str(tmp_path), "--benchmark", "pope", *pope, *vti]
    )
    reported = json.loads((tmp_path / f"results-{title}.json").read_text())["methods"]["vti"]
    assert {"yes_to_no", "no_to_yes"} <= reported.keys()
    assert reported["seconds"] > 0 < reported["tokens"] <= 16
    assert Run.open(str(tmp_path)).settings.max_new_tokens == 24

    capsys.readouterr()
    main(["score", "pope", str(tmp_path / f"answers/{title}-vti.jsonl"), *pope, "--json"])
    assert json.loads(capsys.readouterr().out).items() <= reported.items()


@pytest.mark.slow
def test_a_users_space_is_searched_until_its_minutes_end(sample, tiny_model, tmp_path, capsys):
    space = {"devils": {"alpha": {"low": 0.1, "high": 3}, "last_layer": [18, 31]}}
    search = {"methods": ["devils"], "minutes": 1, "space": space}
    (config := tmp_path / "search.yaml").write_text(json.dumps({"search": search}))
    flags = "--data", sample, "--out", tmp_path / "run", "--model", tiny_model("smolvlm")
    main(list(map(str, ["tune", *flags, "--max-new-tokens", 16, "--config", config])))
    run = Run.open(str(tmp_path / "run"))
    _, *trials = run.finished("search").summary["trials"]
    assert all(0.1 <= trial["recipe"]["devils"]["alpha"] <= 3 for trial in trials)
    assert recipe_named("trial-1", run) == trials[0]["recipe"]
    assert recipe_named("best-devils", run) in [trial["recipe"] for trial in trials]
    assert "The search's front" in capsys.readouterr().out
