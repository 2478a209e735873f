import json
from pathlib import Path

REPOSITORY = Path(__file__).parents[3]


def shared_cases(name):
    return json.loads((REPOSITORY / "tests/cases" / name).read_text())
