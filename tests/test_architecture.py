"""docs/architecture.md tells the truth: its map, its guided read and its worked example."""

import ast
import re
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
PACKAGE = ROOT / "tinygrad_like"
PAGE = (ROOT / "docs" / "architecture.md").read_text("utf-8")


def section(title):
    return PAGE.split(f"\n## {title}\n")[1].split("\n## ")[0]


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.M | re.S)


def test_the_map_has_every_part():
    shown = {line.split()[0].rstrip("/") for line in blocks(PAGE, "text")[0].splitlines()[1:]}
    parts = {file.relative_to(PACKAGE).parts[0] for file in PACKAGE.rglob("*.py")}
    assert shown == parts - {"__init__.py"}


def test_the_compilers_map_has_every_part():
    lines = blocks(section("The compiler"), "text")[0].splitlines()[1:]
    files = (PACKAGE / "compiler").rglob("*.py")
    parts = {file.relative_to(PACKAGE / "compiler").parts[0] for file in files}
    assert {line.split()[0].rstrip("/") for line in lines} == parts - {"__init__.py"}


def test_the_files_that_it_names_exist():
    files = re.findall(r"`(\w+/[\w/]*\.py)`", PAGE)
    assert files
    assert [x for x in files if not ((PACKAGE / x).exists() or (ROOT / x).exists())] == []


# The guided read

STOPS = re.findall(r"^\| `(\S+\.py)` \| (.*?) \|", section("A guided read"), re.M)


def definitions(body, prefix=""):
    """Each name that some statements define, with the numbers of its lines."""
    for node in body:
        start = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
        lines = range(start, node.end_lineno + 1)
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield prefix + node.name, lines
        if isinstance(node, ast.ClassDef):
            yield from definitions(node.body, f"{node.name}.")
        if isinstance(node, ast.Assign | ast.AnnAssign):
            yield prefix + ast.unparse(getattr(node, "target", None) or node.targets[0]), lines


def lines_to_read():
    for file, names in STOPS:
        source = (PACKAGE / file).read_text("utf-8")
        defined = [*definitions(ast.parse(source).body), ("all", range(source.count("\n")))]
        for name in names.replace("`", "").split(", "):
            found = [(file, line) for each, lines in defined if each == name for line in lines]
            assert found, f"{file} has no {name}"
            yield from found


def test_the_guided_read_names_what_exists_and_is_short():
    assert 0 < len(set(lines_to_read())) < 2000


def test_the_step_goes_through_every_file_of_the_guided_read():
    (code,), visited = blocks(section("A guided read"), "python"), set()
    sys.setprofile(lambda frame, *_: visited.add(frame.f_code.co_filename))
    try:
        exec(code, {})
    finally:
        sys.setprofile(None)
    assert {PACKAGE / file for file, _ in STOPS} <= {Path(file).resolve() for file in visited}


# The worked example


def patch(folder, diff):
    header, *hunks = diff.split("@@\n")
    file = folder / header.removeprefix("---").strip()
    text = file.read_text("utf-8")
    for lines in (hunk.splitlines(keepends=True) for hunk in hunks):
        old = "".join(line[1:] for line in lines if not line.startswith("+"))
        assert text.count(old) == 1, old
        text = text.replace(old, "".join(line[1:] for line in lines))
    file.write_text(text, "utf-8")


@pytest.fixture
def with_cbrt(tmp_path):
    """A copy of the project, where `python` runs, with the edits that the example shows."""
    for folder in ("tinygrad_like", "tests"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    declaration, function = blocks(section("Adding a primitive"), "diff")
    patch(tmp_path, declaration)
    patch(tmp_path, function)


def test_a_new_primitive_works_as_shown(with_cbrt, python, tmp_path):
    (session,) = blocks(section("Adding a primitive"), "pycon")
    (tmp_path / "session.txt").write_text(session, "utf-8")
    python("-m", "doctest", "session.txt")


def test_a_new_primitive_is_tested_with_no_more_edits(with_cbrt, python):
    files = "tests/core/test_primitives.py", "tests/testing/test_every_gradient.py"
    report = python("-m", "pytest", "-rp", "-k", "cbrt or has_a_row", *files).stdout
    assert set(re.findall(r"^PASSED .*::(\w+)\[cbrt", report, re.M)) >= {
        "test_primitive_to_second_order",
        "test_a_rule_that_is_negated_or_scaled_is_caught",
        "test_an_elementwise_primitive_runs_once_on_a_batch",
        "test_an_elementwise_primitive_is_drawn",
        "test_an_elementwise_primitive_has_machine_code",
    }


@pytest.mark.slow
def test_a_type_checker_sees_a_new_primitive(with_cbrt, python, tmp_path):
    pytest.importorskip("mypy")
    uses = "tl.cbrt(x)", "tl.cbrt_(x)", "x.cbrt()", "x.cbrt_()"
    lines = ["import tinygrad_like as tl", "x = tl.ones(1)", *map("reveal_type({})".format, uses)]
    (tmp_path / "use.py").write_text("\n".join(lines), "utf-8")
    assert python("-m", "mypy", "use.py").stdout.count('core.tensor.Tensor"') == len(uses)
