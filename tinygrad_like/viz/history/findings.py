"""What is wrong with a training run, in words.

The rules compare layers with each other and with the first step, as the size of a healthy gradient
depends on the loss. A state has to last: one batch may starve a layer, and a layer that starts at
zero starves those before it for a few steps.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterator

from ..pictures.text import counted, number
from .samples import Record, Sample, listed, named

LASTING = 3  # samples
FADED, GONE = 1e-4, 1e-9  # a gradient, over the largest of any layer
IDLE = 0.85  # the share of a layer's units
GROWN, LARGE, HUGE = 100, 100, 1e6  # a factor on the first step's gradient; two norms

Test = Callable[[Record, Sample], list[str]]  # gives the layers that fail it


class Finding(str):
    """A sentence. It also has its `kind`, and the `layer` and the `step` that it names first."""

    kind: str  # "vanishing", "exploding", "dead", "saturated", "never updated" or "NaN"
    layer: str
    step: int


def _finding(kind: str, layer: str, step: int, words: str) -> Finding:
    finding = Finding(words)
    finding.kind, finding.layer, finding.step = kind, layer, step
    return finding


def findings_of(record: Record, unchanged: Collection[str]) -> list[Finding]:
    """In the order of their steps. `unchanged` has the parameters that have not moved."""
    found = [*_exploding(record), *_idle(record), *_vanishing(record)]
    starved = {finding.layer for finding in found}
    found += _never_updated(record, unchanged, is_explained=bool(starved))
    if record.first_nan is not None:
        step, layer, where = record.first_nan
        found.append(_finding("NaN", layer, step, f"First NaN: at step {step}, {where}."))
    return sorted(found, key=lambda finding: finding.step)


def is_suspect(record: Record, layer: str | None = None) -> bool:
    """Whether the latest sample, or this layer's latest, shows something that has yet to last."""
    full = (x for x in record.samples if x.is_full and (layer is None or layer in x.gradient))
    latest = list(full)[-LASTING:]
    for test in _faded, _dead, _saturated:
        found = (test(record, sample) for sample in latest)
        failed = [bool(layers) if layer is None else layer in layers for layers in found]
        if any(failed[-1:]) and sum(failed) < LASTING:
            return True
    return False


def calls_for_a_look(record: Record, glance: Sample, is_exact: bool) -> bool:
    """Whether it differs so much from the last full sample that the next should be one.

    Units that have died show as zeros in the gradient of their layer. A gradient that is not
    exact may have been clipped, so that less growth has to do.
    """
    full = next(sample for sample in reversed(record.samples) if sample.is_full)
    before, now = (max(each.gradient.values(), default=0) for each in (full, glance))
    zeros = ((share, full.zeros.get(x, 1)) for x, share in glance.zeros.items() if x in full.dead)
    return (
        now > (max(LARGE, 30 * before) if is_exact else 10 * before)
        or any(share >= IDLE > earlier and share > earlier + 0.05 for share, earlier in zeros)
        or (bool(_faded(record, glance)) and not _faded(record, full))
    )


def _sound(record: Record) -> list[Sample]:
    """The full samples from before any NaN, after which all is lost alike."""
    end = math.inf if record.first_nan is None else record.first_nan[0]
    return [sample for sample in record.samples if sample.is_full and sample.step <= end]


def _spells(record: Record, test: Test) -> dict[str, tuple[list[Sample], bool]]:
    """For each layer its samples that fail the test in a row, and whether that goes on to the end.

    A spell that has ended counts only if it took much of the run.
    """
    samples, spells = _sound(record), {}
    failing = [set(test(record, sample)) for sample in samples]
    for layer in filter(set().union(*failing).__contains__, record.order):
        own = [
            (x, layer in failed)
            for x, failed in zip(samples, failing, strict=True)
            if layer in x.gradient
        ]
        for fails, pairs in itertools.groupby(own, lambda pair: pair[1]):
            spell = [sample for sample, _ in pairs]
            goes_on = spell[-1] is own[-1][0]
            is_long = spell[-1].step - spell[0].step >= max(100, record.steps / 4)
            if fails and len(spell) >= min(LASTING, len(samples)) and (goes_on or is_long):
                spells[layer] = spell, goes_on
    return spells


def _when(spell: list[Sample], goes_on: bool) -> str:
    return f"from step {spell[0].step} " + ("on" if goes_on else f"to step {spell[-1].step}")


def _dead(_: Record, sample: Sample) -> list[str]:
    return [layer for layer, share in sample.dead.items() if share >= IDLE]


def _saturated(_: Record, sample: Sample) -> list[str]:
    return [layer for layer, share in sample.saturated.items() if share >= IDLE]


def _idle(record: Record) -> Iterator[Finding]:
    for kind, test, how in (
        ("dead", _dead, "are off for every example"),
        ("saturated", _saturated, "are on the flat ends of their activation"),
    ):
        for layer, (spell, goes_on) in _spells(record, test).items():
            share, when = getattr(spell[-1], kind)[layer], _when(spell, goes_on)
            words = (
                f"{kind.capitalize()} units: {share:.0%} of those of layer {layer} {how}, {when}."
            )
            yield _finding(kind, layer, spell[0].step, words)


def _faded(record: Record, sample: Sample) -> list[str]:
    """The layers at the front that the gradient has faded before, and any where it is all but gone.

    One small gradient in the middle is no fault: a residual branch may be scaled down on purpose.
    """
    norms = {layer: sample.gradient[layer] for layer in record.order if layer in sample.gradient}
    largest = max(norms.values(), default=0)
    if not math.isfinite(sum(norms.values())):
        return []
    front = list(itertools.takewhile(lambda layer: norms[layer] < FADED * largest, norms))
    front = front if any(norms[layer] for layer in front) else []  # or it is cut off, not faded
    gone = (layer for layer, norm in norms.items() if 0 < norm < GONE * largest)
    return list(dict.fromkeys([*front, *_never_recovered(record, sample), *gone]))


def _never_recovered(record: Record, sample: Sample) -> list[str]:
    """A stuck model's last layer settles too, and is then no measure for the others."""
    first = record.samples[0]
    if sample is first:
        return []
    limit = FADED * max(first.gradient.values(), default=0)
    return [layer for layer in _faded(record, first) if sample.peak.get(layer, limit) < limit]


def _vanishing(record: Record) -> Iterator[Finding]:
    if not (spells := _spells(record, _faded)):
        return
    layer, (spell, goes_on) = next(iter(spells.items()))
    norms, others = spell[0].gradient, list(spells)[1:]
    top = max(norms, key=norms.__getitem__)
    words = (
        f"Vanishing gradient: in layer {layer} {_when(spell, goes_on)}. Its norm was "
        f"{number(norms[layer], 2)}, against {number(norms[top], 2)} in layer {top}."
    )
    words += f" It also vanishes in {named(others)}." if others else ""
    yield _finding("vanishing", layer, spell[0].step, words)


def _is_skipped(sample: Sample) -> bool:
    """A loss scaler tries its scale out, and makes no update where that overflows."""
    is_still = bool(sample.update) and not any(sample.update.values())
    return is_still and not math.isfinite(sum(sample.gradient.values()))


def _exploding(record: Record) -> Iterator[Finding]:
    """It has grown, with the loss; or it dwarfs the loss; or it is huge from the start.

    Large targets make large gradients too, but a loss that is larger still. Large inputs do, but
    their activations do not grow from layer to layer.
    """
    samples = [sample for sample in _sound(record) if sample.gradient and not _is_skipped(sample)]
    worst_loss = 0.0
    for sample in samples:
        norms = {layer: norm for layer, norm in sample.gradient.items() if not math.isnan(norm)}
        layer = max(norms, key=norms.__getitem__, default="")
        norm, loss, first = norms.get(layer, 0), abs(sample.loss), samples[0]
        worst_loss, start = max(worst_loss, loss), max(first.gradient.values())
        has_grown = norm > max(LARGE, GROWN * start) and not loss < 5 * abs(first.loss)
        is_steep = norm > 10 * LARGE and norm > 1000 * worst_loss > 0
        enormous = HUGE if sample.growth < GROWN else 10 * LARGE
        is_huge = sample is first and norm > enormous and not norm < loss / 100
        if has_grown or is_steep or is_huge:
            against = f"at most {number(start, 2)} at step {first.step}"
            against = against if has_grown else f"a loss of {number(sample.loss, 2)}"
            words = f"in layer {layer} at step {sample.step}. Its norm is {number(norm, 2)}"
            yield _finding(
                "exploding", layer, sample.step, f"Exploding gradient: {words}, against {against}."
            )
            return


def _never_updated(
    record: Record, unchanged: Collection[str], is_explained: bool
) -> Iterator[Finding]:
    """A gradient of next to nothing is no news if the cause has been found, or if the layer's
    other parameters move: a softmax ignores the bias of its keys."""
    if not record.steps:
        layer = next(iter(record.layers))
        words = f"Never updated: no backward pass reached {named(record.layers)}, from step 0 on."
        yield _finding("never updated", layer, 0, words)
        return
    largest, still = max((most for _, most in record.reached.values()), default=0), set(unchanged)
    groups: dict[str, dict[str, str]] = {}  # by the cause, the layer of each name
    for layer in record.in_order():
        names = [name for name in record.layers[layer] if name in still]
        is_whole = len(names) == sum(p.requires_grad for p in record.layers[layer].values())
        for each in [names] if is_whole and names else [[name] for name in names]:
            # One parameter alone has to have had a gradient each time.
            norm = max(record.reached.get(name, (-1, -1))[is_whole] for name in each)
            if norm < 0:
                cause = "No gradient gets there: look for a layer that is unused, or a detach."
            elif norm > FADED * largest:
                cause = "There is a gradient: look at the optimizer's parameters, rate and step()."
            elif is_whole and not is_explained:
                cause = f"The gradient is {'too small to tell' if norm else 'always zero'}."
            else:
                continue
            groups.setdefault(cause, {})[layer if is_whole else each[0]] = layer
    for cause, group in groups.items():
        when = f"in {counted(record.steps, 'step')} from step 0"
        which = named(group) if group.keys() <= record.layers.keys() else listed(group)
        words = f"Never updated: {which}, {when}. {cause}"
        yield _finding("never updated", next(iter(group.values())), 0, words)
