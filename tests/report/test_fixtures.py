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
    fixture, flags = ROOT / "fixtures" / case, [folder.path, "-n", "shop"]
    shutil.copy(fixture / "before.yaml", folder.path / "app.yaml")
    base = folder.commit()
    run("apply", *flags, code=0)
    shutil.copy(fixture / "after.yaml", folder.path / "app.yaml")
    assert_matches(fixture / "expected.txt", run("diff", *flags).out)
    comment = run("diff", *flags, "--base", "main", "-o", "markdown").out
    assert_matches(fixture / "expected.md", comment.replace(base[:7], "1a2b3c4"))
    on_state, on_base = (run("diff", *flags, *more, "-o", "json").json for more in ([], ["--base", "main"]))
    assert (on_base["changes"], on_base["warnings"]) == (on_state["changes"], on_state["warnings"])


def test_the_readme_shows_a_real_comment():
    assert (ROOT / "fixtures/pull-request/expected.md").read_text().strip() in (ROOT / "README.md").read_text()
