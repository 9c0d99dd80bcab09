"""The package works away from its checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
UV = [sys.executable, "-m", "uv"]


@pytest.mark.real
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_and_builds(tmp_path, source):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True)

    if source == "wheel":
        run(*UV, "build", "--wheel", "--out-dir", "dist", ROOT)
        (requirement,) = (tmp_path / "dist").glob("*.whl")
    else:
        requirement = f"git+{ROOT.as_uri()}"
    run(*UV, "venv", "--python", sys.executable, "env")
    run(
        *UV,
        "pip",
        "install",
        "--python",
        "env",
        "-c",
        shutil.copy(ROOT / "constraints.txt", tmp_path),
        requirement,
    )
    run("env/bin/bfcl", "init", "demo")
    run("env/bin/bfcl", "build", "-c", "demo/bfcl.yaml")
    assert "Verified" in run("env/bin/python", "-m", "bfcl", "verify", "demo/out/library").stderr
