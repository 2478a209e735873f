"""What the tests in c/ and together/ share: an installed spile, and a real Redis."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from loopback import Redis

CHECKOUT = Path(__file__).parent.parent


@dataclass
class Shell:
    """Runs commands in a folder outside the checkout, with spile installed in $PREFIX."""

    folder: Path
    environment: dict[str, str]

    def start(self, command, **options):
        return subprocess.Popen(
            ["bash", "-euo", "pipefail", "-c", command],
            cwd=self.folder,
            env=self.environment,
            stdout=subprocess.PIPE,
            text=True,
            **options,
        )

    def __call__(self, command):
        """Returns what the command printed, and fails the test if it fails."""
        with self.start(command) as process:
            output, _ = process.communicate()
        assert process.returncode == 0, f"{command}\n{output}"
        return output


@pytest.fixture(scope="session")
def new_shell(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    # The make that started these tests would pass its own variables and chatter on.
    inherited = {name: os.environ[name] for name in os.environ if not name.startswith("MAKE")}
    environment = inherited | {
        "SPILE": str(CHECKOUT),
        "PREFIX": str(prefix),
        "PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig",
        "LD_LIBRARY_PATH": f"{prefix}/lib",
    }

    def make():
        return Shell(tmp_path_factory.mktemp("work"), dict(environment))

    make()('make -C "$SPILE" install PREFIX="$PREFIX"')
    return make


@pytest.fixture
def shell(new_shell):
    return new_shell()


@pytest.fixture
def redis(tmp_path):
    with Redis(tmp_path) as server:
        yield server
