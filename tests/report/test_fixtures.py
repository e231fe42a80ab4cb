"""Each case in fixtures/ is YAML in, and printed text out."""

import os
import shutil

import pytest

from tests.support.workspace import ROOT, run

CASES = sorted(path.name for path in (ROOT / "fixtures").iterdir() if path.is_dir())


def assert_matches(path, text):
    if os.environ.get("UPDATE_FIXTURES"):
        path.write_text(text)
    assert text == path.read_text()


@pytest.mark.parametrize("case", CASES)
def test_the_diff_reads_as_expected(folder, case):
    fixture = ROOT / "fixtures" / case
    shutil.copy(fixture / "before.yaml", folder.path / "app.yaml")
    run("apply", folder.path, "-n", "shop", code=0)
    shutil.copy(fixture / "after.yaml", folder.path / "app.yaml")
    assert_matches(fixture / "expected.txt", run("diff", folder.path, "-n", "shop", "--exit-zero", code=0).out)
