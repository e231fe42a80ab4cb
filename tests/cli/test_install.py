import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.support.workspace import ROOT, Folder


@pytest.mark.parametrize("how", ["wheel", "git"])
def test_an_installed_copy_runs_the_example_outside_the_checkout(tmp_path, how):
    def call(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    copy, skip = Folder(tmp_path / "copy"), shutil.ignore_patterns("__pycache__", ".gitops")
    shutil.copytree(ROOT / "gitops", copy.path / "gitops", ignore=skip)
    shutil.copytree(ROOT / "examples/repo", tmp_path / "example", ignore=skip)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, copy.path)
    copy.commit()
    package = f"git+file://{copy.path}"
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]
    if how == "wheel":
        call(sys.executable, "-m", "pip", "wheel", *offline, "--wheel-dir", "dist", copy.path)
        (package,) = (tmp_path / "dist").glob("*.whl")
    call(sys.executable, "-m", "venv", "--without-pip", "env")
    # It borrows this environment's libraries, but not its .pth files, one of which leads to the checkout.
    (next(tmp_path.glob("env/lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    call("env/bin/python", "-m", "pip", "install", *offline, "--ignore-installed", "--no-compile", package)
    shutil.rmtree(copy.path)
    assert "10 created" in call(tmp_path / "env/bin/gitops", "apply", "example")
