"""The README's example runs as it is printed, and its links lead somewhere."""

import re
import runpy
from pathlib import Path

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text()


def test_the_example_runs(tmp_path, capsys):
    (tmp_path / "example.py").write_text(re.search(r"```python\n(.*?)```", README, re.DOTALL)[1])
    runpy.run_path(str(tmp_path / "example.py"))
    assert "vectorised" in capsys.readouterr().out


def test_every_page_is_linked():
    linked = set(re.findall(r"\]\((docs/[^)#]+\.md)", README))
    assert linked == {f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md")}
