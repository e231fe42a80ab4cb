import pytest

from tests.support.forge import TOKEN, Forge
from tests.support.workspace import run


@pytest.fixture(params=["github", "gitlab"])
def forge(request, tmp_path, monkeypatch):
    with Forge(request.param, tmp_path) as forge:
        for name, value in forge.environment.items():
            monkeypatch.setenv(name, value)
        yield forge


def test_one_comment_is_kept_up_to_date_across_pages(forge, folder):
    def post(text, *flags):
        run("comment", folder.write("diff.md", text), *flags, code=0)

    for n in range(150):
        forge.add(f"remark {n}")
    post("first")
    ours = forge.comments[-1]
    forgeries = [forge.add(ours["body"]) for _ in range(150)]
    post("second")
    post("second")
    assert ours["body"].endswith("second") and forge.writes == 2 and forgeries[-1]["body"].endswith("first")
    post("another job", "--key", "staging")
    assert len(forge.comments) == 302 and ours["body"].endswith("second")


def test_a_refusal_is_explained_without_the_token(forge, folder):
    forge.is_read_only = True
    error = run("comment", folder.write("diff.md", "text"), code=2).err
    assert "403" in error and "right to write" in error and TOKEN not in error


def test_an_edit_is_retried_and_a_rate_limit_is_called_one(forge, folder):
    run("comment", folder.write("diff.md", "first"), code=0)
    forge.refusals.append((502, {}))
    run("comment", folder.write("diff.md", "second"), code=0)
    assert forge.comments[-1]["body"].endswith("second")
    forge.refusals.append((403, {"message": "API rate limit exceeded"}))
    error = run("comment", folder.write("diff.md", "third"), code=2).err
    assert "limits the rate" in error and "right to write" not in error
