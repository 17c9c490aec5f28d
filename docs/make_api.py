"""Write docs/api.md from the docstrings: python docs/make_api.py"""

import inspect
import operator
import sys
from collections import Counter
from enum import EnumMeta
from pathlib import Path

import tinygrad_like as tl

NAMESPACES = [
    *("", "linalg", "special", "distributions", "distributions.constraints"),
    *("autograd", "autograd.functional", "func", "testing"),
    *("nn", "nn.functional", "nn.init", "nn.utils", "nn.utils.parametrize"),
    *("nn.utils.parametrizations", "optim", "optim.lr_scheduler", "optim.swa_utils"),
    *("distributed", "nn.parallel", "utils.checkpoint"),
    *("utils.data", "utils.tensorboard", "datasets"),
]
LONG_SECTION = 30  # entries, past which it gets a heading for each file
INTRODUCTION = """# API reference

Made from the docstrings by `python docs/make_api.py`. `tl` is `tinygrad_like`.
Most functions of a tensor are its methods too: `tl.exp(x)` is `x.exp()`.
[Coming from PyTorch](pytorch.md) lists what is left out, and what differs.
"""


class Verbatim(str):
    """A default value as a signature should show it."""

    __repr__ = str.__str__


def signature(function, skip=0):
    """Without annotations, which Python's versions print differently."""
    parameters = list(inspect.signature(function).parameters.values())[skip:]
    for n, each in enumerate(parameters):
        default = each.default
        if default is not each.empty and callable(default):
            default = Verbatim(default.__name__)
        parameters[n] = each.replace(annotation=each.empty, default=default)
    return str(inspect.Signature(parameters))


def summary(item):
    return " ".join(inspect.cleandoc(item.__doc__ or "").split("\n\n")[0].split())


def methods(kind, shown):
    """The documented members of a class, but for those of a base that has an entry of its own."""
    members = {}
    for base in kind.__mro__:
        if base in shown or not base.__module__.startswith("tinygrad_like"):
            break
        members = {**vars(base), **members}
    for name, member in sorted(members.items()):
        member = getattr(member, "__func__", member)
        if name.startswith("_") or member is getattr(tl, name, None) or not member.__doc__:
            continue
        if isinstance(member, property):
            yield f"- `{name}`: {summary(member)}"
        elif inspect.isfunction(member):
            skip = not isinstance(members[name], staticmethod)
            yield f"- `{name}{signature(member, skip)}`: {summary(member)}"


def entry(name, item, shown):
    """The paragraphs for one function or class."""
    if item in shown:
        yield f"`{name}` is `{shown[item]}`."
        return
    is_class = inspect.isclass(item)
    function = item.__init__ if is_class else item
    is_called = inspect.isfunction(function) and not isinstance(item, EnumMeta)
    call = signature(function, is_class) if is_called else ""
    yield f"**`{name}{call}`**"
    for n, paragraph in enumerate(inspect.cleandoc(item.__doc__ or "").split("\n\n")):
        is_formula = n and any(sign in paragraph.split("\n")[0] for sign in ("←", " = "))
        yield f"```text\n{paragraph}\n```" if is_formula and "`" not in paragraph else paragraph
    if is_class:
        yield "\n".join(methods(item, shown))
    shown[item] = name


def public(module):
    """The functions and classes that a namespace offers, by name."""
    names = [*vars(module), *dir(module), *getattr(module, "__all__", ())]  # some load late
    items = {
        name: item
        for name, item in ((name, getattr(module, name)) for name in names)
        if (inspect.isclass(item) or inspect.isfunction(item)) and "left_out" not in item.__module__
    }
    if hasattr(module, "__all__"):
        return {name: item for name, item in items.items() if name in module.__all__}
    return {
        name: item
        for name, item in items.items()
        if not name.startswith("_") and item.__module__.startswith(module.__name__)
    }


def section(path, shown):
    """Its entries go file by file. Bases go first, so that their methods are listed under them."""
    prefix = f"tl.{path}".rstrip(".")
    items = public(operator.attrgetter(path)(tl) if path else tl)
    classes = {item for item in items.values() if inspect.isclass(item)}
    heirs = Counter(base for each in classes for base in each.__mro__[1:])
    by_file = {}
    for name, item in sorted(items.items(), key=lambda pair: -heirs[pair[1]]):
        by_file.setdefault(item.__module__, []).append(name)
    yield f"## {prefix}"
    for file, names in by_file.items():
        if len(items) > LONG_SECTION:
            yield f"### {summary(sys.modules[file]).split('. ')[0].rstrip('.')}"
        for name in names:
            yield from entry(f"{prefix}.{name}", items[name], shown)


def page():
    links = (f"[{f'tl.{path}'.rstrip('.')}](#tl{path.replace('.', '')})" for path in NAMESPACES)
    shown = {}
    paragraphs = [each for path in NAMESPACES for each in section(path, shown) if each]
    return "\n\n".join([INTRODUCTION.strip(), " · ".join(links), *paragraphs]) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), "utf-8")
