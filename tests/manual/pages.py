"""The manual's pages, and the examples in them. A test asks for an example by the `title` on its fence."""

import re
from typing import NamedTuple

from tests.support.programs import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])
FENCE = re.compile(r'^```(\w*)(?: title="([^"]+)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    language: str
    title: str
    text: str


def text_of(page):
    return page.read_text(encoding="utf-8")


BLOCKS = [Block(*found) for page in PAGES for found in FENCE.findall(text_of(page))]


def example(title):
    (text,) = [block.text for block in BLOCKS if block.title == title]
    return text
