import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="session")
def data():
    """Real COCO photographs, benchmark files and outputs that others scored."""
    folder = ROOT / os.environ.get("UNMIRAGE_TEST_DATA", "../shared/data")
    if not folder.is_dir():
        pytest.skip("no real data here: set UNMIRAGE_TEST_DATA")
    return folder.resolve()
