"""What importing the package loads, and which of its parts may import which."""

import ast
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

import tinygrad_like as tl
from tinygrad_like.core.primitive import Primitive

PACKAGE = Path(tl.__file__).parent
# Each part may import only those on earlier lines, or on its own.
LAYERS = [
    "core",
    "ops linalg standin.tensor_types standin.left_out standin.variable standin.in_place "
    "standin.subclasses standin.oddments",
    "special distributions saving distributed",
    "autograd",
    "nn func optim utils datasets",
    "compiler",
    "viz",
    "testing",
    "__init__",
    "standin __main__",
]
LAYER_OF = {part: n for n, line in enumerate(LAYERS) for part in line.split()}
UPWARD = {  # the imports that wake the compiler, when a loop or `Module.compile` needs it
    ("core.deferral", "compiler.paths.deferrer.Deferrer"),
    ("nn.modules.hooks", "compiler.compile"),
}
LOADED_WHEN_USED = {
    *("graphviz", "tqdm", "ml_dtypes", "llvmlite", "hypothesis", "pooch", "pygraphviz"),
    *("matplotlib", "PIL", "torch", "jax", "scipy", "tensorboardX"),
    *("mpi4py", "threadpoolctl", "multiprocessing"),
}
LATE_PARTS = {
    f"tinygrad_like.{part}"
    for part in ("compiler", "viz", "testing", "saving", "datasets", "linalg", "distributions")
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


def layer_of(path):
    first, second, *_ = *path.split("."), ""
    return LAYER_OF.get(f"{first}.{second}", LAYER_OF.get(first, LAYER_OF["__init__"]))


def sources():
    """For each file: its dotted path in the library, its package, and its syntax tree."""
    for file in PACKAGE.rglob("*.py"):
        parts = file.relative_to(PACKAGE.parent).with_suffix("").parts
        yield ".".join(parts[1:]), ".".join(parts[:-1]), ast.parse(file.read_text("utf-8"))


def test_importing_loads_no_dependency_but_numpy(loaded):
    assert "numpy" in loaded
    assert LOADED_WHEN_USED.isdisjoint(loaded)


def test_the_tools_load_when_first_used(loaded):
    assert LATE_PARTS.isdisjoint(loaded)
    assert (tl.compile, tl.draw) == (tl.compiler.compile, tl.viz.draw)
    assert {"compile", "draw", "save", "datasets", "testing"} <= set(dir(tl))


def test_a_star_import_has_the_names_that_load_late(python):
    code = "from tinygrad_like import *; print(save.__name__, testing.__name__, 'sys' in dir())"
    assert python("-c", code).stdout == "save tinygrad_like.testing False\n"


def test_the_runner_starts_without_the_tools(python, tmp_path):
    (tmp_path / "script.py").write_text("import sys, torch, torch.nn; print(*sys.modules)")
    loaded = set(python("-m", "tinygrad_like", "script.py").stdout.split())
    assert "torch.nn.functional" in loaded
    assert loaded.isdisjoint({*LATE_PARTS, *LOADED_WHEN_USED, "torch.core"} - {"torch"})


def test_a_light_file_of_the_compiler_loads_alone(python):
    code = "import sys, tinygrad_like.compiler.machine; print(*sys.modules)"
    loaded = {name for name in python("-c", code).stdout.split() if ".compiler." in name}
    assert loaded == {"tinygrad_like.compiler.machine"}
    assert all(getattr(tl.compiler, name).__name__ == name for name in tl.compiler.__all__)


@pytest.mark.parametrize("large", ["tl.zeros(64, 64)", "tl.from_numpy(np.zeros(2048))"])
def test_the_allocator_is_steered_once_at_the_first_large_tensor(python, large):
    code = f"""if True:
        import numpy as np
        sizes, empty = [], np.empty
        np.empty = lambda shape, *args, **kw: sizes.append(shape) or empty(shape, *args, **kw)
        import tinygrad_like as tl
        for line in "tl.ones(8, 8) + 1", "{large}", "{large}":
            eval(line)
            print(sizes.count(31 << 20))
    """
    assert python("-c", code).stdout.split() == ["0", "1", "1"]


@pytest.mark.parametrize(("given", "wanted"), [(None, "22 None"), ("30", "30 30")])
def test_numpy_loads_with_a_short_wait_unless_the_user_has_chosen_one(python, given, wanted):
    code = f"""if True:
        import os, sys
        name, seen = "OPENBLAS_THREAD_TIMEOUT", []
        os.environ.pop(name, None)
        os.environ.update({{name: {given!r}}} if {given!r} else {{}})
        is_numpy = lambda event, args: event == "import" and args[0].startswith("numpy.")
        sys.addaudithook(lambda *x: is_numpy(*x) and seen.append(os.environ.get(name)))
        import tinygrad_like
        print(seen[0], os.environ.get(name))
    """
    assert python("-c", code).stdout.strip() == wanted


def test_imports_point_up_the_list():
    for part, package, tree in sources():
        for module in imports(tree, package):
            top, _, rest = module.partition(".")
            if top == "tinygrad_like" and (part, rest) not in UPWARD:
                assert layer_of(rest) <= layer_of(part), f"{part} imports {module}"


def test_the_top_level_holds_only_public_modules():
    loose = {file.stem for file in PACKAGE.glob("*.py")}
    assert loose == {"__init__", "__main__", "func", "special"}


@pytest.mark.not_at_once
def test_a_product_of_matrices_takes_a_short_way(monkeypatch):
    monkeypatch.setattr(Primitive.run, "__defaults__", ((),))  # as before any half or meta tensor
    x, w, files = tl.ones(2, 3), tl.ones(3, 4, requires_grad=True), []
    x @ w
    sys.setprofile(lambda frame, event, _: event == "call" and files.append(frame.f_code))
    x @ w
    sys.setprofile(None)
    assert 0 < len(files) <= 10
    assert len({code.co_filename for code in files}) <= 5


def test_an_import_inside_a_function_is_only_of_what_is_loaded_when_used(loaded):
    for _, package, tree in sources():
        functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
        for name in {name for function in functions for name in imports(function, package)}:
            parent = name.rpartition(".")[0]
            is_module = (PACKAGE.parent / f"{name.replace('.', '/')}.py").exists()
            assert (name if is_module else parent or name) not in loaded, f"{package}: {name}"
