"""The manual's examples run as they are printed, and its links lead somewhere."""

import inspect
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import volte as vt

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^ *```{language}\n(.*?)^ *```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_the_python_runs(page, tmp_path):
    """A page is one program, so that later blocks may build on earlier ones."""
    (tmp_path / "page.py").write_text("\n\n".join(blocks(page, "python")))
    run = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def test_the_commands_run(tmp_path):
    """Those that install or take minutes are only looked up. `test_export.py` builds the C example."""
    (tmp_path / "model.py").write_text("def loss(x, scale):\n    return scale * (x * x).sum()\n")
    commands = [line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
    for words in filter(None, (shlex.split(line, comments=True) for line in commands)):
        if words[0] == "volte":
            subprocess.run([sys.executable, "-m", *words], cwd=tmp_path, check=True)
        elif words[0] == "make":
            subprocess.run([*words, "--dry-run"], cwd=ROOT, check=True)
        else:
            assert words[:2] == ["pip", "install"]
    assert (tmp_path / "out/slope.h").exists()


def test_every_page_is_linked():
    linked = set(re.findall(r"\]\((docs/[^)#]+\.md)", PAGES[0].read_text()))
    assert linked == {f"docs/{page.name}" for page in PAGES[1:]}


def test_links_lead_to_files_and_headings():
    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
                assert anchor in anchors, (page.name, name, anchor)


def test_every_public_name_is_listed_with_its_parameters():
    rows = re.findall(r"^\| `(\w+)(?:\((.*?)\))?` \|", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    listed = {name: parameters for name, parameters in rows if not name.startswith("VOLTE_")}
    assert sorted(listed) == sorted(vt.__all__)
    for name, parameters in listed.items():
        if name.islower() and parameters != "...":
            assert re.findall(r"\w+", parameters) == list(inspect.signature(getattr(vt, name)).parameters)
