"""The configurations in the README and the docs, in real nginx."""

import grp
import os
import re
from collections import Counter

import pytest
from servers import ROOT

PAGES = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]
BLOCKS = [
    pytest.param(block, id=f"{page.name}-{number}")
    for page in PAGES
    for number, block in enumerate(re.findall(r"(?s)```nginx\n(.*?)```", page.read_text()))
]
MANUAL = (ROOT / "docs/nginx.md").read_text()
TRANSLATIONS = re.findall(r"\| `(limit_req .*;)` \| `(spile .*;)` \| (\d+) \| (\d+) \|", MANUAL)
TOP_LEVEL_LOCATION = r"(?m)^location .*\}.*$|^location .*\n(?:.*\n)*?\}"


def localize(block, nginx, redis):
    """Points a block at this test's own files and servers, as `http` and `server` lines."""
    nginx.write("spile.toml", 'store = "policy-table"\ndefault = { rate = "1/day", burst = 3 }')
    for pattern, ours in [
        (r"(?m)^(load_module .*|events \{\})$", ""),
        (r"(?ms)^http \{(.*)^\}", r"\1"),
        (r"spile_policy [^\s;]+", "spile_policy spile.toml"),
        (r"store=/[^\s;]+", "store=table"),
        (r"store=\w+[+\w]*://[^\s;]+", f"store={redis.url}"),
        (r"group=[^\s;]+", f"group={grp.getgrgid(os.getgid()).gr_name}"),
        (r"listen [^;]+", "listen 127.0.0.1:%port"),
        (r"proxy_pass [^;]+", "empty_gif"),
    ]:
        block = re.sub(pattern, ours, block)
    locations = "\n".join(re.findall(TOP_LEVEL_LOCATION, block))
    return re.sub(TOP_LEVEL_LOCATION, "", block), "server_name frame;\n" + locations


def block_with(text):
    (block,) = [
        each.values[0] for each in BLOCKS if text in each.values[0] and "nginx.md" in each.id
    ]
    return block


@pytest.mark.parametrize("block", BLOCKS)
def test_block_loads(nginx, redis, block):
    nginx.start(*localize(block, nginx, redis))
    assert nginx.request().status == 200
    assert "[warn]" not in nginx.log()


def test_the_first_example_limits_as_it_says(nginx, redis):
    block = block_with("load_module")
    nginx.start(*localize(block.replace("10r/s", "1r/h"), nginx, redis))
    assert nginx.grants("/api/") == 20


def test_the_example_with_plans(nginx, redis):
    nginx.start(*localize(block_with("spile_plan"), nginx, redis))
    assert nginx.remaining("/", {"X-API-Key": "made-up"}, method="POST") == 95
    assert nginx.remaining("/", {"X-API-Key": "k-7f3a91"}, source="127.0.0.2") == 499


def test_the_example_with_an_error_page(nginx, redis):
    nginx.start(*localize(block_with("@busy").replace("5r/s", "1r/h"), nginx, redis))
    assert nginx.grants() == 50
    refused = nginx.request()
    assert refused.body.decode() == f"Try again in {refused.headers['Retry-After']} s.\n"


def test_the_translations_decide_as_limit_req_does(nginx):
    """Both run 600 times slower than in the docs, and as dry runs, so that timing plays no part."""

    def slowly(lines):
        lines = re.sub(r"max_wait=(\d+)", lambda wait: f"max_wait={int(wait[1]) * 600}", lines)
        return lines.replace("10r/s", "1r/m")

    assert len(TRANSLATIONS) == 4
    nginx.start(
        slowly(block_with("limit_req_zone") + block_with("spile_zone one")),
        "limit_req_dry_run on; spile_dry_run on; add_header Seen '$limit_req_status $spile_status';"
        + "".join(
            f"location /{number} {{ {old} {slowly(new)} empty_gif; }}"
            for number, (old, new, _, _) in enumerate(TRANSLATIONS)
        ),
    )
    for number, (_, _, at_once, delayed) in enumerate(TRANSLATIONS):
        responses = [nginx.request(f"/{number}", source=f"127.0.1.{number + 1}") for _ in range(25)]
        old, new = zip(*(each.headers["Seen"].split() for each in responses), strict=True)
        assert old == new
        counts = Counter(new)
        assert (counts["PASSED"], counts["DELAYED_DRY_RUN"]) == (
            int(at_once),
            int(delayed),
        )
