"""Guesses the modules of steps that `debug` did not see, from the parameters that they read.

A step that reads parameters is an anchor, and is in the module that has them. The steps after it
are in the innermost module that also has the next anchor, with two exceptions. Between two blocks
of one class they end the first block, as the `add` of a residual block does. And the last block
or turn ends as the earlier ones did.
"""

from __future__ import annotations

import itertools
import os.path
import re
from collections.abc import Iterator

from ...nn import Module, Sequential
from .frames import Frame
from .graph import Step

Paths = tuple[str, ...]  # of a module and those around it, as in "", "a", "a.b"


def guess_frames(steps: list[Step], model: Module) -> None:
    anchors = list(_anchors(steps, dict(model.named_modules())))
    endings: dict[tuple[str, str], tuple[list[str], int]] = {}
    for (position, frames), (stop, following) in itertools.pairwise([*anchors, (len(steps), ())]):
        steps[position].frames = frames
        after = steps[position + 1 : stop]
        kept = _owners(frames, following)
        for step in after:
            step.frames = frames[:kept]
        outer, _, name = frames[-1].path.rpartition(".")
        place = re.sub(r"\d+", "", outer), name  # the same in every block
        names, earlier = endings.get(place, ([], 0))
        if kept >= earlier:
            endings[place] = [step.name for step in after], kept
            continue
        for step in after[: len(os.path.commonprefix([names, [step.name for step in after]]))]:
            step.frames = frames[:earlier]


def _owners(frames: tuple[Frame, ...], following: tuple[Frame, ...]) -> int:
    """How many of an anchor's frames last until the next anchor."""
    shared = sum(ours is theirs for ours, theirs in zip(frames, following, strict=False))
    if shared + 1 < len(frames) and shared < len(following):
        block = frames[shared]
        if block.kind == following[shared].kind and not isinstance(block.module(), Sequential):
            return shared + 1
    return shared


def _anchors(
    steps: list[Step], modules: dict[str, Module]
) -> Iterator[tuple[int, tuple[Frame, ...]]]:
    """Their positions and frames. A module is called anew when it reads a parameter again."""
    homes = _homes(modules)
    frames: tuple[Frame, ...] = ()
    reads: list[set[int]] = []  # for each frame, those of its own parameters that it has read
    before: Paths = ()
    for position, step in enumerate(steps):
        read = [id(d.tensor) for d in step.inputs.values() if id(d.tensor) in homes]
        if not read:
            continue
        paths = _shared([_home_for(step, homes[each], modules) for each in read])
        kept = len(_shared([before, paths]))
        if kept == len(paths) > 1 and not reads[kept - 1].isdisjoint(read):
            kept -= 1
        frames = frames[:kept] + tuple(Frame(modules[each], each) for each in paths[kept:])
        reads = reads[:kept] + [set() for _ in paths[kept:]]
        reads[-1].update(read)
        before = paths
        yield position, frames


def _homes(modules: dict[str, Module]) -> dict[int, list[Paths]]:
    """The modules that have each parameter, by its id. A tied one has several."""
    homes: dict[int, list[Paths]] = {}
    for path, module in modules.items():
        prefixes = itertools.accumulate(path.split(".") if path else (), "{}.{}".format)
        around = ("", *(prefix for prefix in prefixes if prefix in modules))
        for parameter in module.parameters(recurse=False):
            homes.setdefault(id(parameter), []).append(around)
    return homes


def _home_for(step: Step, homes: list[Paths], modules: dict[str, Module]) -> Paths:
    """Of the modules that share a weight, `embedding` reads it in the Embedding."""
    namesakes = [each for each in homes if type(modules[each[-1]]).__name__.lower() == step.name]
    return _shared(namesakes or homes)


def _shared(paths: list[Paths]) -> Paths:
    return tuple(os.path.commonprefix(paths))
