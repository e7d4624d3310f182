"""10,000 images through `caption --ray`, with an interruption."""

import signal

import pytest
from PIL import Image
from pyarrow import parquet

from tests.on_ray.processes import BIN, watch


@pytest.mark.slow
def test_an_interrupted_job_ends_with_each_image_once(tiny_model, tmp_path):
    names, out = [f"{index % 10}/{index // 10}.png" for index in range(10_000)], tmp_path / "out"
    for index, name in enumerate(names):
        (file := tmp_path / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (16, 16), index * 1600).save(file)
    command = BIN / "unmirage", "caption", tmp_path / "images", "--ray", "--out", out
    command += "--model", tiny_model("llava"), "--max-new-tokens", 2, "--cache-gib", 0
    written = {}

    def interrupt(process):
        if not written and len(parts := list(out.glob("*.parquet"))) > 5:
            written.update({file: file.stat().st_mtime_ns for file in parts})
            process.send_signal(signal.SIGINT)

    first = watch(*command, meanwhile=interrupt)
    assert (first.code, first.survivors) == (130, []), first.output
    assert 0 < len(parquet.read_table(out)) < len(names)
    second = watch(*command)
    assert second.code == 0, second.output
    assert sorted(parquet.read_table(out)["key"].to_pylist()) == sorted(names)
    assert written == {file: file.stat().st_mtime_ns for file in written}
