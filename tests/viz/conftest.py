"""Diagrams are judged by what Graphviz makes of them: the texts that it would draw."""

import importlib.util
import json
from pathlib import Path
from types import SimpleNamespace

import pytest

import tinygrad_like as tl


def _texts(item):
    return [op["text"].replace("\xa0", " ") for op in item.get("_ldraw_", []) if op["op"] == "T"]


def _words(item):
    return " ".join(" ".join(_texts(item)).split())


class Layout:
    """`nodes`, `edges` and `clusters`, each with its `text` and its Graphviz attributes."""

    def __init__(self, diagram):
        graph = json.loads(diagram.pipe("json"))
        objects = [SimpleNamespace(**o, text=_words(o)) for o in graph.get("objects", [])]
        self.nodes = objects[graph["_subgraph_cnt"] :]
        self.clusters = objects[: graph["_subgraph_cnt"]]
        self.legend = _words(graph)
        self.edges = [SimpleNamespace(**e, text=_words(e)) for e in graph.get("edges", [])]
        for edge in self.edges:
            ends = objects[edge.tail], objects[edge.head]
            edge.tail, edge.head = ends[::-1] if vars(edge).get("dir") == "back" else ends

    def having(self, words):
        return [node for node in self.nodes if words in node.text]

    def one(self, words):
        (node,) = self.having(words)
        return node

    def titles(self, shape):
        """The first word of each node of one shape."""
        return sorted(node.text.split()[0] for node in self.nodes if node.shape == shape)

    def arrows(self):
        """The first words of the tail and head of each edge, and its label."""
        title = {id(node): node.text.partition(" ")[0] for node in self.nodes}
        return sorted((title[id(e.tail)], title[id(e.head)], e.text) for e in self.edges)

    def inside(self, words):
        """The nodes of the one cluster whose title has these words."""
        (cluster,) = [each for each in self.clusters if words in each.text]
        return [node for node in self.nodes if node._gvid in cluster.nodes]


@pytest.fixture(scope="session")
def laid_out():
    return Layout


@pytest.fixture(scope="session")
def gallery():
    path = Path(__file__).parents[2] / "examples" / "gallery.py"
    spec = importlib.util.spec_from_file_location("gallery", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(params=["ours", "pytorch"])
def lib(request):
    """This library, and then PyTorch."""
    library = tl if request.param == "ours" else request.getfixturevalue("torch")
    if library is not tl:
        library.set_num_threads(1)  # its threads spin, which on a busy machine takes far longer
    library.manual_seed(0)
    return library
