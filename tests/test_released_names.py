"""A program that was written against an earlier release still imports, and calls with the same arguments."""

import importlib
import inspect
from pathlib import Path

import pytest

RELEASED = Path(__file__).with_name("released_names.txt").read_text().splitlines()[1:]


def test_every_released_name_keeps_its_path_and_parameters():
    for module, name, *parameters in map(str.split, RELEASED):
        found = getattr(importlib.import_module(module), name)
        if not parameters:
            continue
        now = inspect.signature(found).parameters
        assert [one for one in now if one in parameters] == parameters, (module, name)
        # This raises if a parameter was added that has no default.
        inspect.Signature([now[one] for one in now if one not in parameters]).bind()


def test_an_old_path_is_the_same_module_as_the_new_one():
    old, new = "mcp_specproxy.store.ledger", "mcp_specproxy.records.store.ledger"
    assert importlib.import_module(old) is importlib.import_module(new)


def test_a_module_that_never_existed_is_still_not_found():
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("mcp_specproxy.store.nothing")
