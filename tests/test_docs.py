"""The README and the docs: their code prints what they show, and their links lead somewhere."""

import doctest
import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\s*^```output\n(.*?)^```$)?", re.M | re.S)
END = "-- end of a block --\n"


def name_of(page):
    return page.name


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=name_of
)
def test_the_code_of_a_page_runs_as_one_script(page, python, tmp_path):
    blocks = BLOCK.findall(page.read_text("utf-8"))
    script = "".join(f"{code}print(end={END!r})\n" for code, _ in blocks)
    (tmp_path / "page.py").write_text(script, "utf-8")
    *printed, _ = python("page.py").stdout.split(END)
    for (code, shown), output in zip(blocks, printed, strict=True):
        alike = doctest.OutputChecker().check_output(shown, output, doctest.ELLIPSIS)
        assert alike or not shown, f"{code}\nprints\n{output}"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.S)
    targets = re.findall(r'(?:\]\(|src=")(?!https?:)([^)"#]+)', prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_api_reference_is_current(python, tmp_path):
    """In a process of its own, as names that load late are listed in the order of their use."""
    python(shutil.copy(ROOT / "docs" / "make_api.py", tmp_path))
    is_current = (tmp_path / "api.md").read_text("utf-8") == (ROOT / "docs/api.md").read_text(
        "utf-8"
    )
    assert is_current, "run: python docs/make_api.py"
