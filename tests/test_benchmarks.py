"""Each benchmark at toy size: that both sides compute the same, and not how fast."""

import re

import pytest

from benchmarks.__main__ import ROWS, main


@pytest.mark.slow
def test_every_row_runs_and_agrees_with_its_baseline(capsys):
    rows = main(["--model", "random", "--size", "toy", "--dtype", "float32"])
    assert len(rows) == len(ROWS) + 2  # captioning and the SAE have two baselines
    printed = capsys.readouterr().out
    agreements = re.findall(r"(\d+) of (\d+) the same", printed)
    assert len(agreements) == 4
    assert all(same == total for same, total in agreements)
    assert float(re.search(r"P\(yes\) within (\S+)", printed)[1]) < 1e-4
