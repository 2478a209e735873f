"""Runs the Python blocks of every page, in order and in one namespace for each page.

The latest TOML block above is there as spile.toml. Redis URLs lead to the tests' own server, and
paths under /run and /dev/shm to a temporary folder.
"""

import json
import re

import pytest
from support import REPOSITORY, run_python

BLOCK = re.compile(r"^```(python|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for pattern in ("README.md", "docs/*.md", "bindings/python/README.md")
    for page in sorted(REPOSITORY.glob(pattern))
    if "```python" in page.read_text()
]
RUNNER = """
    import json, os, pathlib, sys, tempfile
    namespace = {"__name__": "__main__"}
    for language, line, text in json.load(sys.stdin):
        if language == "toml":
            os.chdir(tempfile.mkdtemp(dir=sys.argv[2]))
            pathlib.Path("spile.toml").write_text(text)
        else:
            exec(compile("\\n" * line + text, sys.argv[1], "exec"), namespace)
"""


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_page(page, tmp_path, redis_url):
    def in_temporary_folder(match):
        return f'"{tmp_path}/{match[1].replace("/", "-")}"'

    text = re.sub(r'"(?:redis|valkey)[a-z+]*://[^"\n]*"', f'"{redis_url}"', page.read_text())
    text = re.sub(r'"/(?:run|dev/shm)/([^"\n]*)"', in_temporary_folder, text)
    blocks = [(it[1], text.count("\n", 0, it.start(2)), it[2]) for it in BLOCK.finditer(text)]
    assert sum(language == "python" for language, *_ in blocks) == text.count("```python")
    run_python(RUNNER, page, tmp_path, input=json.dumps(blocks), cwd=tmp_path)
