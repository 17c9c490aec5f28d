"""Files, renderers, and text that must stay text."""

import sys
from xml.etree import ElementTree

import graphviz
import pytest

import tinygrad_like as tl
from tinygrad_like import nn
from tinygrad_like.viz.pictures.digraph import Diagram

STARTS = {".svg": b"<?xml", ".png": b"\x89PNG", ".PDF": b"%PDF", ".dot": b"digraph"}
NAMES = ['<b>"a"&{|}\\', "重み", "\\N \\G \\n", "&amp; &#65;", "a]]>", "<x>", "-->", "node"]


@pytest.fixture
def y():
    return tl.tensor(1.0, requires_grad=True).exp()


@pytest.fixture(params=["system", "bundled"])
def renderer(request, monkeypatch):
    if request.param == "bundled":
        pytest.importorskip("pygraphviz")
        monkeypatch.setenv("PATH", "")


@pytest.mark.parametrize("suffix", STARTS)
def test_writes_one_file_and_no_other(y, tmp_path, monkeypatch, renderer, suffix):
    monkeypatch.chdir(tmp_path)
    assert isinstance(tl.draw(y, f"a graph{suffix}"), graphviz.Digraph)
    assert isinstance(tl.draw_network([2, 3], f"net{suffix}"), graphviz.Digraph)
    assert sorted(path.name for path in tmp_path.iterdir()) == [f"a graph{suffix}", f"net{suffix}"]
    assert all(path.read_bytes().startswith(STARTS[suffix]) for path in tmp_path.iterdir())


def test_the_diagram_renders_itself(y, tmp_path, renderer):
    made = tl.draw(y).render("y", directory=tmp_path, format="svg")
    assert made == str(tmp_path / "y.svg") and ">exp<" in (tmp_path / "y.svg").read_text("utf-8")
    assert tl.draw(y).render(outfile=tmp_path / "z.png", cleanup=True) == str(tmp_path / "z.png")
    assert (tmp_path / "z.png").read_bytes().startswith(STARTS[".png"])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["y", "y.svg", "z.png"]


def test_shows_in_a_notebook(y, renderer):
    assert ">exp<" in tl.draw(y)._repr_mimebundle_()["image/svg+xml"]


def test_without_graphviz_dot_files_work_and_old_pictures_survive(y, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    (tmp_path / "old.svg").write_text("old")
    with pytest.raises(RuntimeError, match="pip install pygraphviz"):
        tl.draw(y, tmp_path / "old.svg")
    assert (tmp_path / "old.svg").read_text() == "old"
    assert tl.draw(y, tmp_path / "y.dot").source == (tmp_path / "y.dot").read_text("utf-8")


@pytest.mark.parametrize("name", ["graph.jpg", "graph"])
def test_an_unknown_suffix(y, tmp_path, name):
    with pytest.raises(ValueError, match=rf"{name}.*\.svg, \.png, \.pdf, \.dot"):
        tl.draw(y, tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", NAMES)
def test_names_appear_literally(renderer, name):
    model = type(name, (nn.Linear,), {})(20, 20)
    x = tl.randn(20)
    with tl.debug():
        y = model(x)
    svg = ElementTree.fromstring(tl.draw(y, names={name: x}).pipe("svg"))
    assert [each.text for each in svg.findall(".//{*}text")].count(name) == 2
    tips = [each.get("{http://www.w3.org/1999/xlink}title") for each in svg.findall(".//{*}a")]
    assert f"{name}: float32 (20,)" in tips


@pytest.mark.parametrize("name", ["", " ", "\x00\x1b", "\ud800", "a\n\nb", "\n", "long" * 9000])
def test_names_that_cannot_be_shown_still_draw(y, name, laid_out):
    assert len(laid_out(tl.draw(y, names={name: y})).nodes) == 3


def test_the_source_is_the_same_in_every_process(python, gallery, tmp_path, monkeypatch):
    names = [name for name in gallery.PICTURES if name != "compiled"]  # which shows timings
    for seed in "12":
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        python(gallery.__file__, "--format", "dot", "--out", seed, *names)
    first, second = ({p.stem: p.read_bytes() for p in (tmp_path / s).iterdir()} for s in "12")
    assert first == second
    assert set(first) == set(names)
    for source in first.values():
        diagram = Diagram(body=source.decode().splitlines(keepends=True)[1:-1])
        assert b"</svg>" in diagram.pipe("svg")
