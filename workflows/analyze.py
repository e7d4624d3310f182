#!/usr/bin/env python
"""Both papers' analyses of a finished run, on the tune split, as figures and JSON."""

from unmirage.workflows.analysis import Analysis
from unmirage.workflows.analyze_psrd import analyze_psrd
from unmirage.workflows.analyze_save import analyze_save
from unmirage.workflows.cli import script
from unmirage.workflows.config import AnalyzeConfig
from unmirage.workflows.pipeline import Pipeline
from unmirage.workflows.summary import print_results

PARTS = {"save": analyze_save, "psrd": analyze_psrd}


def main(config: AnalyzeConfig) -> None:
    with Pipeline(config, learning=False) as pipeline:
        analysis = Analysis(pipeline, config.analysis)
        for part in config.analysis.parts:
            found = PARTS[part](analysis)
            analysis.file(f"{part}.json").write_json(found)
            print_results(found["methods"])
    print(f"The figures are in {analysis.file('')}")


if __name__ == "__main__":
    script("analyze")
