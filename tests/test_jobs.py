"""`caption --ray` and `check --ray`, with the actors' work done in this process."""

import io
import json

import pyarrow as pa
import pytest
from pyarrow import parquet

from tests.test_cli import refusal
from unmirage.engine.method import BASE
from unmirage.storage import Place
from unmirage.workflows.cli import main


@pytest.fixture
def job(no_ray, engine, tmp_path):
    flags = f"--ray --model {engine.settings.model} --dtype float32 --max-new-tokens 24"
    flags += f" --cluster.shard-size 2 --out {tmp_path / 'out'}"
    return lambda command, source, *more: [command, str(source), *flags.split(), *map(str, more)]


def rows_in(folder):
    return sorted(parquet.read_table(folder).to_pylist(), key=lambda row: row["key"])


def encoded(picture):
    picture.save(file := io.BytesIO(), "png")
    return file.getvalue()


def test_a_folder_is_keyed_by_path_and_only_what_is_new_is_done(
    job, engine, pictures, tmp_path, capsys
):
    names, images = ["a/1.png", "b/1.png", "c/Café 2.PNG", "d.png"], Place.at(tmp_path / "images")
    for name, picture in zip(names[:3], pictures, strict=False):
        (images / name).write(encoded(picture))
    (images / "notes.txt").write(b"stray")
    main(job("caption", images, "--limit", 2))
    assert "the other 1 would take about" in capsys.readouterr().err
    (images / "d.png").write(encoded(pictures[3]))
    (images / "e.png").write(b"broken")
    main(job("caption", images))
    assert "5 rows, of which 2 are done already" in capsys.readouterr().err

    expected = [
        {"key": name, "caption": answer.text, "image": name}
        for name, answer in zip(names, engine.map(BASE.answer, pictures[:4]), strict=True)
    ]
    assert rows_in(tmp_path / "out") == expected
    assert list(json.loads((tmp_path / "out/_skipped.json").read_text())) == ["e.png"]
    next((tmp_path / "out").glob("*.parquet")).write_bytes(b"PAR1 cut")
    main(job("caption", images))
    assert rows_in(tmp_path / "out") == expected
    assert "another model, method or prompt" in refusal(*job("caption", images, "--prompt", "cat"))


def test_a_parquet_set_keeps_its_columns_and_prompts(job, engine, pictures, tmp_path):
    prompts = ["is there a cat", None, "describe the dog"]
    table = {
        "id": [7, 8, 9],
        "image": [{"bytes": encoded(picture), "path": None} for picture in pictures[:3]],
        "prompt": prompts,
        "caption": ["theirs"] * 3,
        "note": [None, None, 1.5],
    }
    parquet.write_table(pa.table(table), source := tmp_path / "in.parquet", row_group_size=2)
    main(job("caption", source))
    for index, row in enumerate(rows_in(tmp_path / "out")):
        (answer,) = engine.map(lambda s, at=index: BASE.answer(s, prompts[at]), [pictures[index]])
        given = {name: table[name][index] for name in ("id", "prompt", "note")}
        assert row == given | {
            "key": str(7 + index),
            "caption": answer.text,
            "source_caption": "theirs",
        }


def test_check_reads_paths_and_refuses_rows_that_it_cannot_tell_apart(job, pictures, tmp_path):
    pictures[0].save(tmp_path / "a.png")
    table = {"image": ["a.png", "a.png"], "text": ["A cat sits.", None], "n": [1, 2]}
    parquet.write_table(pa.table(table), source := tmp_path / "in.parquet")
    assert "duplicate ids: a.png" in refusal(*job("check", source))
    assert "give --id-column" in refusal(*job("check", source, "--id-column", "row"))
    main(job("check", source, "--id-column", "n", "--tau", 99))
    cat, empty = rows_in(tmp_path / "out")
    assert (cat["image"], cat["check"]["phases"][0]["doubted"]) == ("a.png", ["cat"])
    assert empty["check"] == {"score": None, "doubtful": False, "phases": []}
