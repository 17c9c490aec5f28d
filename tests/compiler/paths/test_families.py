"""Loops whose batches differ in length share a few programs, and nobody can tell."""

import gc

import numpy as np
import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.paths.support import deferring
from tinygrad_like import nn
from tinygrad_like.compiler.paths import drafts, economy, families, paths

pytestmark = pytest.mark.not_at_once


@pytest.fixture(autouse=True)
def allowance(monkeypatch):
    """These models are so small that by default they would have to train for much longer."""
    monkeypatch.setattr(economy, "ALLOWANCE", 10)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(50, 16), nn.Linear(16, 5)
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.1, batch_first=True)

    def forward(self, x):
        return self.head(self.layer(self.words(x), src_key_padding_mask=x == 0))


def train(lengths, reads_early=False, change=lambda scores: scores):
    """All that the loop lets out, and the share of its last fifth that ran natively."""
    tl.manual_seed(0)
    model, rng, seen, reports = Tagger().double(), np.random.default_rng(0), [], []
    optimizer = tl.optim.Adam(model.parameters(), 1e-3)
    for step, length in enumerate(lengths):
        if step == len(lengths) * 4 // 5:
            reports.append(tl.report())
        x = tl.tensor(rng.integers(0, 50, (24, length)) | (np.arange(length) == 0))
        scores = change(model(x))
        loss = F.cross_entropy(scores.flatten(0, 1), x.flatten() % 5)
        if reads_early:
            seen.append([loss.item()])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        seen += [scores.detach().numpy().flatten(), model.head.weight.grad.numpy().flatten()]
    before, after = reports[0], tl.report()
    native = after.native_operations - before.native_operations
    return np.concatenate(seen), native / (
        native + after.eager_operations - before.eager_operations
    )


@pytest.mark.parametrize("reads_early", [False, True])
def test_many_lengths_share_a_few_programs(programs, reads_early, monkeypatch):
    """One that reads early is kept off its route, so that its two parts are padded."""
    monkeypatch.setattr("tinygrad_like.compiler.paths.glimpses.TRIALS", 0)
    lengths = np.random.default_rng(0).integers(25, 49, 600).tolist()
    seen, share = train(lengths, reads_early)
    assert share > 0.9
    assert len(programs) <= (5 if reads_early else 3)  # two sizes of each part, and the update
    np.testing.assert_allclose(seen, tl.eager(train)(lengths, reads_early)[0], atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
def test_no_backward_pass_is_compiled_alone_before_its_bucket(programs, seed, monkeypatch):
    """On a route the step stays whole, so this loop is kept off it."""
    monkeypatch.setattr("tinygrad_like.compiler.paths.glimpses.TRIALS", 0)
    train(np.random.default_rng(seed).integers(25, 49, 600).tolist(), reads_early=True)
    assert len(programs) == 5


@pytest.mark.slow
@pytest.mark.parametrize("reads_early", [False, True])
def test_a_length_that_takes_over_goes_without_padding(monkeypatch, reads_early):
    runs, run = [], drafts.Padded.run
    monkeypatch.setattr(drafts.Padded, "run", lambda *x, **kw: runs.append(0) or run(*x, **kw))
    lengths = np.random.default_rng(0).integers(33, 41, 200).tolist() + [35] * 1000
    seen, share = train(lengths, reads_early)
    assert share > 0.9
    assert 100 < len(runs) < 800 * (1 + reads_early)
    np.testing.assert_allclose(seen, tl.eager(train)(lengths, reads_early)[0], atol=1e-6)


def test_what_stands_in_the_way_is_named():
    lengths = np.random.default_rng(0).integers(25, 49, 200).tolist()
    train(lengths, change=lambda scores: scores + 0 * scores.flatten().argmax())
    notes = tl.report().notes
    assert any("as argmax counts along several sizes" in note for note in notes)


@pytest.mark.slow
def test_the_masks_of_many_lengths_are_not_all_kept(monkeypatch):
    """On a route they are one, so this loop is kept off it."""
    monkeypatch.setattr(paths.Paths, "_look_for_route", lambda *_: None)
    monkeypatch.setattr(families, "MOST_BYTES", 1 << 19)
    w = tl.ones(4, requires_grad=True)
    for length in np.random.default_rng(0).integers(200, 256, 500).tolist():
        x = tl.ones(1, length, 4) * w
        for _ in range(2):
            x = F.scaled_dot_product_attention(x, x, x, is_causal=True)
        x.sum().backward()
        w.grad.sum().item()
    graphs = [
        x.graph for x in gc.get_objects() if type(x) is drafts.Draft and x.family.members > 40
    ]
    assert 1 << 19 < sum(graph.constant_bytes for graph in graphs) < 1 << 20


def test_sizes_that_never_come_again_are_not_all_traced(monkeypatch):
    """Each expert gets its own number of rows, so no two steps are alike."""
    traced, plan = [], paths.Paths._plan
    monkeypatch.setattr(paths.Paths, "_plan", lambda *args: traced.append(0) or plan(*args))
    experts, rng = nn.ModuleList(nn.MLP([64, 128, 64]) for _ in range(6)), np.random.default_rng(0)
    optimizer = tl.optim.SGD(experts.parameters(), 1e-3)
    with deferring(native=False):
        for _ in range(150):
            optimizer.zero_grad()
            sum(each(tl.ones(rng.integers(20, 60), 64)).mean() for each in experts).backward()
            optimizer.step()
    assert 0 < len(traced) < 50
