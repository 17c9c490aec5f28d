"""What importing the package loads, and which of its parts may import which."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

import tinygrad_like as tl

PACKAGE = Path(tl.__file__).parent
# Each part may import only those on earlier lines, or on its own.
LAYERS = [
    "core",
    "devices generator size limits printing left_out",
    "ops creation random",
    "tensor",
    "in_place linalg distributions serialization",
    "autograd",
    "nn func optim utils datasets",
    "compiler",
    "viz",
    "testing",
    "__init__",
    "standin __main__",
]
LAYER_OF = {part: n for n, line in enumerate(LAYERS) for part in line.split()}
LOADED_WHEN_USED = {
    *("graphviz", "tqdm", "safetensors", "llvmlite", "hypothesis", "pooch", "pygraphviz"),
    *("matplotlib", "PIL", "torch", "jax", "scipy"),
}


@pytest.fixture
def loaded(python):
    """The modules that importing the package loads."""
    return set(python("-c", "import sys, tinygrad_like; print(*sys.modules)").stdout.split())


def imports(node, package):
    """The modules that a piece of code imports when it runs."""
    if isinstance(node, ast.Import):
        yield from (each.name for each in node.names)
    elif isinstance(node, ast.ImportFrom):
        module = resolve_name("." * node.level + (node.module or ""), package)
        yield from (f"{module}.{each.name}" for each in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports(child, package)


def sources():
    """For each file: the part that it is in, its package, and its syntax tree."""
    for file in PACKAGE.rglob("*.py"):
        parts = file.relative_to(PACKAGE.parent).with_suffix("").parts
        yield parts[1], ".".join(parts[:-1]), ast.parse(file.read_text("utf-8"))


def test_importing_loads_no_dependency_but_numpy(loaded):
    assert "numpy" in loaded
    assert LOADED_WHEN_USED.isdisjoint(loaded)


def test_the_compiler_and_the_diagrams_load_when_first_used(loaded):
    assert {"tinygrad_like.compiler", "tinygrad_like.viz"}.isdisjoint(loaded)
    assert (tl.compile, tl.draw) == (tl.compiler.compile, tl.viz.draw)
    assert {"compile", "draw"} <= set(dir(tl))


def test_imports_point_up_the_list():
    for part, package, tree in sources():
        for module in imports(tree, package):
            top, _, rest = module.partition(".")
            if top == "tinygrad_like":
                layer = LAYER_OF.get(rest.partition(".")[0], LAYER_OF["__init__"])
                assert layer <= LAYER_OF[part], f"{part} imports {module}"


def test_an_import_inside_a_function_is_only_of_what_is_loaded_when_used(loaded):
    for _, package, tree in sources():
        functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
        for name in {name for function in functions for name in imports(function, package)}:
            parent = name.rpartition(".")[0]
            is_module = (PACKAGE.parent / f"{name.replace('.', '/')}.py").exists()
            assert (name if is_module else parent or name) not in loaded, f"{package}: {name}"
