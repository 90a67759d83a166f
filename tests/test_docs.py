"""The manual: its links resolve, it stays short, and its API page lists what the package exports."""

import importlib
import re
from operator import attrgetter
from urllib.parse import unquote

import pytest

from tests.support.commands import ROOT

MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "train/README.md", ROOT / "data/README.md", *MANUAL]


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(encoding="utf-8"), flags=re.S | re.M)


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    broken = []
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        if re.match(r"[a-z]+:", link):
            continue
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    return broken


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_and_anchor_resolves(page):
    assert broken_links(page) == []


def test_a_missing_page_or_anchor_is_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# The `top`, here\n```\n# code\n```\n[a](#the-top-here) [b](a.md#code) [`c`](b.md) ![d](c.png)")
    assert broken_links(page) == ["a.md#code", "b.md", "c.png"]


def test_the_manual_is_within_26000_words():
    words = {page.name: len(page.read_text(encoding="utf-8").split()) for page in MANUAL}
    assert "tutorial.md" in words
    assert sum(words.values()) <= 26_000, words


def test_every_name_on_the_api_page_imports_and_every_export_is_on_it():
    listed = {}
    for module, names in re.findall(r"^\| `(contextpilot[\w.]*)` \|(.*?)\|", prose(ROOT / "docs/api.md"), re.M):
        listed.setdefault(module, []).extend(re.findall(r"`([\w.]+)`", names))
    for module, names in listed.items():
        attrgetter(*names)(importlib.import_module(module))
    for module in ("contextpilot", "contextpilot.agent"):
        assert sorted(listed[module]) == sorted(importlib.import_module(module).__all__)
    assert {"contextpilot.errors", "contextpilot.rollout.tree", "contextpilot.batch.results"} <= listed.keys()
