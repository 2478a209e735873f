"""Puts the crate in the sdist, and the library that cargo builds from it in the wheel."""

import json
import os
import shutil
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

LICENSES = ["LICENSE-APACHE", "LICENSE-MIT"]
# Cargo will not read a manifest whose benchmarks or examples are missing.
CRATE = ["Cargo.*", "build.rs", "src", "benches/**/*.rs", "examples/**/*.rs", *LICENSES]


class CargoHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        crate = root / "crate" if (root / "PKG-INFO").exists() else root.parent.parent
        if self.target_name == "sdist":
            for path in (path for pattern in CRATE for path in crate.glob(pattern)):
                build_data["force_include"][str(path)] = f"crate/{path.relative_to(crate)}"
            return
        library = build_library(crate)
        if version == "editable":
            installed = root / "src/spile/libspile.so"
            installed.unlink(missing_ok=True)
            shutil.copy(library, installed)
        else:
            build_data["force_include"][library] = "spile/libspile.so"
        build_data["extra_metadata"].update({str(crate / name): name for name in LICENSES})
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_")


def build_library(crate: Path) -> str:
    if shutil.which("cargo") is None:
        raise RuntimeError("building spile needs Rust's cargo on the PATH: see https://rustup.rs")
    command = ["cargo", "rustc", "--locked", "--release", "--lib", "--crate-type=cdylib"]
    command += ["--no-default-features", "--features=ffi,http,redis"]
    command += ["--message-format=json-render-diagnostics", "--", "-Cstrip=symbols"]
    # A folder of its own, or this would replace the library that `make build` made.
    environment = {"CARGO_TARGET_DIR": str(crate / "target/wheel"), **os.environ}
    output = subprocess.check_output(command, cwd=crate, env=environment)
    [library] = (
        str(message["filenames"][0])
        for message in map(json.loads, output.splitlines())
        if message["reason"] == "compiler-artifact" and message["target"]["kind"] == ["cdylib"]
    )
    return library
