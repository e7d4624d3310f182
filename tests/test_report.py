"""A run on a folder without labels, and the report that it leaves."""

import csv
import json
import shutil

import pytest
from playwright.sync_api import sync_playwright

from unmirage.report import gallery, tables
from unmirage.run import Run
from unmirage.workflows.cli import main

ATTACK = "<img src=x onerror=alert(1)>"


@pytest.fixture
def run(no_ray, sample, tiny_model, tmp_path):
    """Its file names and its prompt look like markup."""
    (folder := tmp_path / "photos").mkdir()
    for file in sample.glob("*/*.jpg"):
        shutil.copy(file, folder / f"{ATTACK}{file.stem}.jpg")

    def run(*flags):
        small = "--max-new-tokens", "24", "--prompt", f"describe {ATTACK}", "--head.epochs", "2"
        places = "--data", str(folder), "--out", str(tmp_path / "run")
        main(["run", "--model", tiny_model("smolvlm"), *places, *small, *flags])
        return Run.open(str(tmp_path / "run"))

    return run


def test_a_folder_without_labels_is_tuned_and_scored_by_a_model(run, tiny_model, capsys):
    alone = run()
    printed, results = capsys.readouterr(), (alone.folder / "results.json").read_json()["methods"]
    assert "16 images to train on, 2 to tune on and 4 to test on" in printed.err
    assert "probe, features: skipped" in printed.err and "search: skipped" in printed.err
    assert f"model-labelled by {tiny_model('smolvlm')}" in results["tuned"]["vocabulary"]
    assert "model-labelled" in (alone.folder / "report.html").read().decode()
    assert list(results["tuned"]["recipe"]) == ["guard"]

    judged = (run("--judge", tiny_model("llava")).folder / "results.json").read_json()["methods"]
    assert f"model-labelled by {tiny_model('llava')}" in judged["base"]["vocabulary"]
    assert judged["tuned"]["recipe"] != results["tuned"]["recipe"]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_the_page_works_offline_on_a_phone_and_its_text_stays_text(run, tmp_path):
    run()
    moved = shutil.move(tmp_path / "run", tmp_path / "moved")
    shutil.rmtree(tmp_path / "photos")
    main(["report", str(moved)])
    requests = []
    with sync_playwright() as driver:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND", "--disable-quic"
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=offline)
        page = browser.new_page(viewport={"width": 375, "height": 700})
        page.on("request", lambda request: requests.append(request.url.partition(":")[0]))
        page.goto((moved / "report.html").as_uri())
        assert not page.locator(".retries p").first.is_visible()
        page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
        assert page.locator("article").count() == 4
        assert page.locator("article figcaption").first.inner_text().startswith(ATTACK)
        assert page.locator("[onerror], script").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        assert "too few images" in page.inner_text("header")
        assert "unmirage run --model" in page.inner_text("pre")
    assert set(requests) <= {"file", "data"}

    rows = list(csv.DictReader((moved / "results.csv").read_text("utf-8-sig").splitlines()))
    tuned = json.loads((moved / "results.json").read_text())["methods"]["tuned"]
    assert float(rows[1]["change.recall.low"]) == pytest.approx(
        tuned["change"]["recall"]["low"], abs=1e-4
    )
    assert (moved / "results.md").read_text().startswith("| method | CHAIR_S |")


def test_false_objects_are_marked_where_they_stand():
    caption = gallery._caption({"text": "A <b> dog, a cat"}, [{"start": 6, "end": 9}])
    assert caption.pieces == [("A <b> ", False), ("dog", True), (", a cat", False)]


def test_a_cell_stays_text_in_a_spreadsheet_and_in_markdown():
    table = tables.Table(["name", "change"], [["=SUM(A1)|<b>", "-1.5"]])
    assert table.csv().splitlines()[1] == "'=SUM(A1)|<b>,-1.5"
    assert table.markdown().splitlines()[2] == r"| =SUM(A1)\|\<b> | -1.5 |"
