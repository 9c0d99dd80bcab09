"""Turning exports on, reading them, and the environments of the harnesses that consume them."""

import json
import subprocess
import sys

import platformdirs

from store.disk import locked

NAMES = ("bfcl_json", "nemo_evaluator_bundle", "nemo_evaluator_adapter", "bfcl_eval", "huggingface")


def only(*names):
    return {f"exports.{name}": True for name in names}


ALL_EXPORTS = only(*NAMES)


def records(project, name):
    return [json.loads(line) for line in (project.out / "exports" / name).read_bytes().split(b"\n")[:-1]]


def rename(project, old, new):
    """Replace a word in every file of the pack."""
    for path in project.pack.glob("*.*"):
        path.write_text(path.read_text().replace(old, new))


def environment(name, *requirements, python=None):
    """The bin folder of a harness's own environment, kept between runs. `python` comes from conda-forge."""
    home = platformdirs.user_cache_path("bfcl-ci", ensure_exists=True) / name
    uv = [sys.executable, "-m", "uv", "--quiet", "--no-config"]
    with locked(home.with_name(f"{name}.lock"), wait=True):
        if not (home / "pyvenv.cfg").exists():
            interpreter = sys.executable
            if python:
                prefix = home.with_name(f"python-{python}")
                create = ["micromamba", "create", "-q", "-y", "-p", prefix, "-c", "conda-forge"]
                subprocess.run([*create, f"python={python}"], check=True)
                interpreter = prefix / "bin" / "python"
            subprocess.run([*uv, "venv", "--python", interpreter, home], check=True)
        subprocess.run([*uv, "pip", "install", "--python", home, *requirements], check=True)
    return home / "bin"
