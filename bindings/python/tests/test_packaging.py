"""The three ways to install, each into a fresh virtual environment outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from support import REPOSITORY

ENVIRONMENT = {
    **{name: os.environ[name] for name in os.environ.keys() - {"PYTHONPATH", "SPILE_LIBRARY"}},
    # The crate is compiled three times, so share its dependencies and do not optimise.
    "CARGO_TARGET_DIR": str(REPOSITORY / "target/python/packaging"),
    "CARGO_PROFILE_RELEASE_OPT_LEVEL": "0",
    "CARGO_PROFILE_RELEASE_LTO": "off",
    "CARGO_PROFILE_RELEASE_CODEGEN_UNITS": "16",
}
PROGRAM = """
import importlib.metadata, pathlib, sys, spile
limiter = spile.Limiter("1/day", burst=5)
assert [limiter.allow("ann") for _ in range(6)] == [True] * 5 + [False]
assert spile.Policy(store="memory", default={"rate": "9/s"}).decide(peer="192.0.2.1").remaining == 8
assert not spile.Limiter("1/day", store=sys.argv[1], timeout=60).check("ann").degraded
assert f"{sys.prefix}/lib" in pathlib.Path("/proc/self/maps").read_text().split("libspile")[0]
assert importlib.metadata.version("spile") == spile.__version__
assert not importlib.metadata.requires("spile")
"""


def run(*command, cwd):
    return subprocess.check_output(command, cwd=cwd, env=ENVIRONMENT, text=True)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A repository of the files as they are now, committed or not."""
    clone = tmp_path_factory.mktemp("clone")
    listing = run("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=REPOSITORY)
    for name in listing.split("\0"):
        if (REPOSITORY / name).is_file():
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, clone / name)
    git = "git", "-c", "user.name=test", "-c", "user.email=test@example.com"
    for step in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=Test"]:
        run(*git, *step, cwd=clone)
    return clone


def build(kind, clone, folder):
    source = clone / "bindings/python"
    run(sys.executable, "-m", "build", "-n", f"--{kind}", "-o", "dist", source, cwd=folder)
    [file] = (folder / "dist").iterdir()
    return file


def install_and_run(requirement, folder, redis_url):
    python = folder / "venv/bin/python"
    run(sys.executable, "-m", "venv", "venv", cwd=folder)
    run(python, "-m", "pip", "install", "--no-cache-dir", requirement, cwd=folder)
    run(python, "-c", PROGRAM, redis_url, cwd=folder)


def test_wheel(clone, tmp_path, redis_url):
    wheel = build("wheel", clone, tmp_path)
    assert "-py3-none-linux_" in wheel.name
    with zipfile.ZipFile(wheel) as archive:
        assert {"spile/libspile.so", "spile/py.typed"} <= set(archive.namelist())
    install_and_run(wheel, tmp_path, redis_url)


def test_sdist(clone, tmp_path, redis_url):
    install_and_run(build("sdist", clone, tmp_path), tmp_path, redis_url)


def test_git_url(clone, tmp_path, redis_url):
    install_and_run(f"git+{clone.as_uri()}#subdirectory=bindings/python", tmp_path, redis_url)
