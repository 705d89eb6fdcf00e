"""The page that lists what is supported follows the registry."""

import runpy
from pathlib import Path


def test_the_page_is_current():
    tool = runpy.run_path(str(Path(__file__).parent.parent / "tools" / "list_supported.py"))
    is_current = tool["PAGE"].read_text() == tool["page"]()
    assert is_current, "docs/supported.md is out of date: run `python tools/list_supported.py`"
