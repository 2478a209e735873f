"""Runs docs/c.md. A block of code is the file that its first line names, and a console block is
commands and what they print."""

import re
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs/c.md").read_text()
BLOCKS = re.findall(r"^```(\w*)\n(.*?)^```$", PAGE, re.MULTILINE | re.DOTALL)
SESSIONS = [text for language, text in BLOCKS if language == "console"]
FILES = {text.split()[1]: text for language, text in BLOCKS if language != "console"}


def test_every_block_is_used():
    assert len(SESSIONS) + len(FILES) == len(BLOCKS) == PAGE.count("```") / 2
    used = "".join(SESSIONS) + FILES["CMakeLists.txt"].split("\n", 1)[1]
    assert {name for name in FILES if name not in used} == {"CMakeLists.txt"}


@pytest.mark.parametrize("session", SESSIONS, ids=lambda session: session.split("\n")[0][2:30])
def test_a_session_prints_what_the_page_says(shell, redis, session):
    for name, text in FILES.items():
        (shell.folder / name).write_text(text)
    shell.environment["REDIS_URL"] = redis.url
    strict = 'cc() { command cc $C_WARNINGS "$@"; }; c++() { command c++ $C_WARNINGS "$@"; }\n'
    commands = re.findall(r"^\$ (.*\n)", session, re.MULTILINE)
    expected = re.sub(r"(?m)^\$ .*\n", "", session)
    assert shell(strict + "".join(commands)) == expected
