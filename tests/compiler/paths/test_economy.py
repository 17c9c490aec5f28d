"""What becomes machine code by default, and that nothing but counts decides it."""

import gc
import tracemalloc
from time import sleep
from unittest import mock

import numpy as np
import pytest

import tinygrad_like as tl
from tests.compiler.paths.support import Trainer, deferring
from tinygrad_like import nn
from tinygrad_like.compiler.ledger import ledger
from tinygrad_like.compiler.paths import deferrer, drafts, economy, trie
from tinygrad_like.compiler.paths.drafts import Draft
from tinygrad_like.compiler.paths.learning import Repertoire
from tinygrad_like.core.modes import state
from tinygrad_like.ops import indexing

pytestmark = pytest.mark.not_at_once

SCRIPT = """
import hashlib
import tinygrad_like as tl
from tinygrad_like import nn

def run():
    tl.manual_seed(3)
    model = nn.Sequential(nn.Linear(20, 50), nn.GELU(), nn.Dropout(), nn.Linear(50, 5))
    optimizer = tl.optim.Adam(model.parameters())
    for step in range(200):
        optimizer.zero_grad()
        (model(tl.randn(30, 20)).square().mean() / (1 + step)).backward()
        optimizer.step()
    return hashlib.sha256(model[0].weight.detach().numpy().tobytes()).hexdigest()

print(run(), run(), tl.report().native_operations)
"""


def native_operations(function):
    before = tl.report().native_operations
    function()
    return tl.report().native_operations - before


def test_one_seed_gives_the_same_bits_in_any_process_and_from_any_cache(
    python, monkeypatch, tmp_path
):
    monkeypatch.setenv("TINYGRAD_LIKE_CACHE", str(tmp_path / "cache"))
    cold, warm = (python("-c", SCRIPT).stdout.split() for _ in range(2))
    assert cold == warm
    assert cold[0] == cold[1]
    assert int(cold[2]) > 0
    monkeypatch.setenv("TINYGRAD_LIKE_EAGER", "1")
    assert python("-c", SCRIPT).stdout.split()[2] == "0"


def test_no_thread_is_left_compiling_for_a_fork_to_interrupt(monkeypatch):
    begun, ended = [], []
    monkeypatch.setattr(drafts, "stepper", lambda: (begun.append(1), sleep(0.5), ended.append(1)))
    with deferring(native=False):
        trainer = Trainer()
        while not begun:
            trainer.step()
        assert ended == begun


def test_a_plain_loop_becomes_native_and_a_short_one_does_not(programs):
    trainer = Trainer()
    trainer.steps(50)
    assert not programs
    trainer.steps(600)
    assert len(programs) == 1
    assert trainer.is_native()


def test_so_does_inference():
    model, x = nn.MLP([64, 256, 256, 3]), tl.randn(64, 64)
    with tl.no_grad():
        assert native_operations(lambda: [model(x).argmax().item() for _ in range(1000)]) > 3000


def test_a_loop_of_few_heavy_operations_is_native_within_ten_steps():
    tl.manual_seed(0)
    model, x = (
        nn.Sequential(nn.Conv2d(8, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3)),
        tl.randn(64, 8, 32, 32),
    )
    assert native_operations(lambda: [model(x).mean().backward() for _ in range(10)]) > 0


def test_a_long_graph_of_small_operations_is_found_soon():
    w = tl.ones(2, requires_grad=True)

    def turn():
        y = w
        for _ in range(1000):
            y = (y * 0.5).sin() + w
        y.sum().backward()

    assert native_operations(lambda: [turn() for _ in range(25)]) > 0


@pytest.mark.parametrize("changes", ["shapes", "graph"])
def test_code_that_never_repeats_is_seldom_deferred(changes, programs):
    w, rng = tl.ones(1, requires_grad=True), np.random.default_rng(0)
    tl.manual_seed(0)
    before = tl.report()
    for turn in range(1, 1500):
        y = w * tl.ones(turn if changes == "shapes" else 1)
        for choice in rng.integers(0, 2, 20):
            y = y.sin() if choice and changes == "graph" else y.cos()
        y.sum().backward()
        w.grad.item()
    after = tl.report()
    deferred = [sum(x.eager_operations for x in each.lines) for each in (before, after)]
    assert not programs
    assert deferred[1] - deferred[0] < 0.1 * (after.eager_operations - before.eager_operations)


def test_the_trie_is_bounded_and_keeps_what_is_compiled(hot, monkeypatch, programs):
    monkeypatch.setattr(deferrer, "MOST_PLACES", 50)
    weight = hot.model[0].bias
    for size in range(1, 200):
        for _ in range(2):
            (weight[:1] * tl.ones(size)).sum().item()
        hot.step()
    gc.collect()
    assert sum(isinstance(x, trie.Place) for x in gc.get_objects()) < 150 + 6 * len(programs)
    assert len(state.engine.repertoire.known) < 100 + 3 * len(programs)
    assert hot.is_native()


def traced_growth(function):
    """The bytes that the second call adds to the first, with no help from the collector."""
    gc.disable()
    tracemalloc.start()
    try:
        sizes = [(function(), tracemalloc.get_traced_memory()[0])[1] for _ in range(2)]
    finally:
        tracemalloc.stop()
        gc.enable()
    return sizes[1] - sizes[0]


def test_memory_is_flat_in_a_hot_loop(hot):
    assert traced_growth(lambda: hot.steps(300) and None) < 2000


def test_a_kept_loss_keeps_no_activations():
    model, x, losses = nn.MLP([100, 100, 1]), tl.randn(1000, 100), []
    optimizer = tl.optim.SGD(model.parameters(), 1e-3)

    def steps():
        for _ in range(20):
            optimizer.zero_grad()
            losses.append(model(x).square().mean() * 2)
            losses[-1].backward()
            optimizer.step()

    with deferring():
        steps()
        assert traced_growth(steps) < 20 * 10_000


@pytest.mark.parametrize("gradients", [False, True])
def test_memory_is_flat_in_a_loop_that_never_reads_a_value(gradients):
    w, total = nn.Parameter(tl.ones(10_000)), tl.zeros(())

    def turns():
        for _ in range(2000):
            with tl.set_grad_enabled(gradients):
                y = (w * tl.ones(10_000)).sum()
            total.add_(y.detach())
            if gradients:
                y.backward()

    with deferring():
        turns()
        tracemalloc.start()
        turns()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert total.item() == pytest.approx(4000 * 10_000, rel=1e-3)
    assert peak < 20e6  # of the 80 MB of ones


def test_a_kept_gradient_keeps_no_others():
    model, x, gradients = nn.MLP([300, 300, 1]), tl.randn(1000, 300), []
    optimizer = tl.optim.SGD(model.parameters(), 1e-3)

    def steps():
        for _ in range(20):
            optimizer.zero_grad()
            model(x).square().mean().backward()
            gradients.append(list(model.parameters())[-1].grad)
            optimizer.step()

    with deferring():
        steps()
        assert traced_growth(steps) < 20 * 10_000


def test_seeding_again_and_again_is_named_as_the_cause():
    trainer = Trainer()
    for seed in range(4):
        tl.manual_seed(seed)
        trainer.steps(100)
    assert any("after each manual_seed" in note for note in tl.report().notes)


def test_a_kept_metric_keeps_no_activations_of_other_results(mode):
    model, x, metrics = nn.MLP([100, 100, 1]), tl.randn(1000, 100), []
    bias = list(model.parameters())[-1]
    forward = mode(lambda: (model(x).square().mean(), bias.sin().sum()))

    def steps():
        for _ in range(20):
            loss, metric = forward()
            metrics.append(metric)
            loss.item()
            loss.backward()

    with deferring():
        steps()
        assert traced_growth(steps) < 20 * 10_000
    assert tl.allclose(tl.autograd.grad(metrics[-10], bias)[0], bias.cos())


def test_batches_are_let_go_in_a_loop_that_leaves_gradients_on():
    model, correct = nn.Linear(1000, 4), 0
    with deferring():
        tracemalloc.start()
        for _ in range(100):
            correct += (model(tl.ones(500, 1000)).argmax(1) >= 0).sum()
        assert correct.item() == 100 * 500
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 50e6  # of the 200 MB of ones


@pytest.mark.parametrize(("layers", "width"), [(8, 512), (200, 64)])
def test_getting_hot_takes_no_second_copy_of_the_weights(layers, width):
    tracemalloc.start()
    model = nn.Sequential(*[nn.Linear(width, width) for _ in range(layers)])
    optimizer = tl.optim.Adam(model.parameters())
    for weight in model.parameters():
        weight.grad = tl.ones_like(weight)
    optimizer.step()
    held = tracemalloc.get_traced_memory()[0]
    with deferring(), mock.patch.object(Draft, "warm") as traced:  # so it stays with NumPy
        for _ in range(6):
            optimizer.step()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert traced.called
    assert peak < 1.3 * held + 100_000 * layers  # the second is for the graph


@pytest.mark.parametrize("decay", [np.array(0.5), tl.tensor(0.5)])
def test_an_optimizers_setting_may_be_an_array_that_changes(decay):
    def train():
        decay[...] = 0.5
        w = nn.Parameter(tl.ones(2))
        optimizer = tl.optim.SGD([w], 0.1)
        optimizer.defaults["milestones"] = optimizer.param_groups[0]["milestones"] = [1, 2]
        optimizer.param_groups[0]["weight_decay"] = decay
        for _ in range(12):
            optimizer.zero_grad()
            w.sin().sum().backward()
            optimizer.step()
            decay[...] *= 0.5
        return w.tolist()

    with deferring():
        assert train() == pytest.approx(tl.eager(train)())


@pytest.mark.parametrize(("width", "is_native"), [(16, False), (1000, True)])
def test_an_episode_is_left_to_numpy_only_if_its_steps_are_small(width, is_native):
    policy = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 2))
    optimizer, before = tl.optim.SGD(policy.parameters(), lr=1e-3), tl.report()
    for length in range(20, 50):
        chances = []
        for _ in range(length):
            choice = tl.distributions.Categorical(logits=policy(tl.ones(width)))
            chances.append(choice.log_prob(choice.sample()))
        optimizer.zero_grad()
        sum(chance * 0.5 for chance in chances).backward()
        optimizer.step()
    after = tl.report()
    native = after.native_operations - before.native_operations
    assert (2 * native > after.eager_operations - before.eager_operations) == is_native


def test_many_small_reads_are_left_to_numpy_though_another_part_of_the_step_pays():
    model, moves = nn.MLP([64, 256, 256, 5]), nn.Parameter(tl.zeros(5, 5))
    optimizer = tl.optim.SGD([*model.parameters(), moves], lr=1e-3)
    for step in range(80):
        if step == 60:
            before = tl.report().native_operations, state.engine.paths.flushes
        scores = model(tl.ones(256, 64)).mean(0)
        for _ in range(100):
            best = scores.argmax().item()
            scores = (scores + moves[0] - scores[best]).tanh()
        optimizer.zero_grad()
        scores.sum().backward()
        optimizer.step()
    assert tl.report().native_operations > before[0]
    assert state.engine.paths.flushes - before[1] < 20 * 5


def test_slices_that_move_through_the_labels_are_not_learnt_for_long(monkeypatch):
    """To learn a call runs what is pending, so the step would not get hot as a whole."""
    model, labels = nn.MLP([64, 512, 512, 3]), tl.arange(400) % 3
    optimizer, learnt, learn = tl.optim.SGD(model.parameters(), 0.01), [], Repertoire.learn
    monkeypatch.setattr(Repertoire, "learn", lambda *a: learnt.append(a[2].function) or learn(*a))
    for start in range(60):
        optimizer.zero_grad()
        scores = model(tl.ones(256, 64))
        nn.functional.cross_entropy(scores, labels[start : start + 256]).backward()
        optimizer.step()
    assert nn.functional.cross_entropy in learnt
    assert learnt.count(indexing.index) < 6


def test_training_between_rollouts_is_native():
    policy, table = nn.MLP([4, 64, 64, 2]), tl.zeros(300)
    optimizer = tl.optim.Adam(policy.parameters())

    def train():
        for _ in range(20):
            optimizer.zero_grad()
            policy(tl.ones(256, 4)).square().mean().backward()
            optimizer.step()

    counts = []
    for _ in range(20):
        with tl.no_grad():
            for t in range(300):
                tl.distributions.Categorical(logits=policy(tl.ones(4))).sample()
                table[t] = policy(tl.ones(4))[0]
        counts.append(native_operations(train))
    assert min(counts[-8:]) > 0.8 * native_operations(train) > 0


def test_clipping_is_native_though_the_loss_is_read_before_backward():
    trainer = Trainer()
    twin = trainer.twin()

    def step(each):
        each.optimizer.zero_grad()
        loss = each.model(each.x).square().sum()
        loss.item()
        loss.backward()
        before = tl.report().eager_operations
        norm = nn.utils.clip_grad_norm_(each.model.parameters(), 0.5)
        each.optimizer.step()
        return tl.report().eager_operations - before, norm.item()

    wanted = [tl.eager(step)(twin)[1] for _ in range(10)]
    with deferring():
        counts, norms = zip(*[step(trainer) for _ in range(10)], strict=True)
    assert counts[-1] == 0
    assert norms == pytest.approx(wanted)
    np.testing.assert_allclose(trainer.weights(), twin.weights())


def test_an_agent_that_updates_after_each_action_is_native_after_an_evaluation():
    trainer = Trainer()

    def act():
        with tl.no_grad():
            trainer.model(trainer.x[:1]).numpy()

    for _ in range(3000):
        act()
    for _ in range(3000):
        act()
        trainer.step()
    act()
    assert trainer.is_native()


def test_a_loop_that_is_entered_at_its_update_by_hand_ends_up_as_one_program():
    """If it were still cut before the update, the gradients would have to be written out."""
    trainer = Trainer()

    def step(reads_first):
        trainer.model.zero_grad()
        loss = trainer.model(trainer.x).square().sum()
        loss.backward()
        if reads_first:
            loss.item()
        for p in trainer.model.parameters():
            p.data.add_(p.grad.data, alpha=-0.01)
        return loss

    with deferring(native=False):
        for turn in range(30):
            loss = step(reads_first=turn < 15)
            is_pending = loss._slot is not None
            loss.item()
    assert is_pending


@pytest.mark.parametrize(("products", "is_native"), [(1, False), (20, True)])
def test_reads_between_a_few_small_operations_leave_them_to_numpy(products, is_native):
    """Each read leaves views and nodes behind, which take longer to make than the work does."""
    w = tl.ones(5, 5, requires_grad=True)

    def train(steps):
        for _ in range(steps):
            h = w[0]
            for _ in range(10):
                h = h.view(1, 5).expand(5, 5) + w
                for _ in range(products):
                    h = (h * w).tanh()
                h = h[1]
                h.sum().item()
            h.sum().backward()

    train(300)
    before = tl.report().eager_operations
    native = native_operations(lambda: train(300))
    assert (native > tl.report().eager_operations - before) == is_native


def test_a_small_step_is_native_though_its_loss_is_read_before_backward():
    trainer = Trainer()

    def train():
        for _ in range(1500):
            trainer.optimizer.zero_grad()
            loss = tl.nn.functional.cross_entropy(trainer.model(trainer.x), trainer.y)
            loss.item()
            loss.backward()
            trainer.optimizer.step()

    train()
    pauses = ledger.pauses
    train()
    assert ledger.pauses == pauses


def test_many_small_paths_that_each_come_back_for_a_while_are_given_up():
    """Though an earlier loop has saved enough to pay for them."""
    trainer = Trainer()
    trainer.steps(1500)
    state.engine.economy.saved = 1e3
    before = state.engine.paths.flushes
    with tl.no_grad():
        for count in range(3000):
            rows = 2 + (count // 6) ** 2 % 397
            hidden = trainer.model(trainer.x[tl.arange(rows) % 5])[: rows // 2]
            for _ in range(6):
                hidden = hidden.tanh() * 2
            hidden.tolist()
    assert state.engine.paths.flushes - before < 1500


def test_a_step_that_a_new_size_cuts_each_time_has_its_first_part_compiled(programs):
    layer, carried = nn.Linear(64, 64), tl.ones(64, requires_grad=True) + 0
    for count in range(600):
        hidden = layer(layer(tl.ones(64, 64) * carried).tanh()).flatten()
        hidden[tl.arange(4096) < 5 * count + 9].sum().backward()
    assert any(op.name == "tanh" for graph in programs for op in graph.ops)


def test_a_loop_that_takes_turns_with_a_dozen_graphs_soon_gets_hot():
    """Each has to be learnt, which takes more than one trial may waste."""
    cell, head = nn.Linear(48, 32), nn.Linear(32, 16)
    weights = [*cell.parameters(), *head.parameters()]

    def train(lengths):
        for length in lengths.tolist():
            x, labels = tl.randn(length, 1, 16), tl.randint(16, (length, 1))
            h, loss = tl.zeros(1, 32), tl.zeros(1)
            for t in range(length):
                h = cell(tl.cat([x[t], h], 1)).tanh()
                scores = nn.functional.dropout(head(h), 0.1).log_softmax(1)
                loss += nn.functional.nll_loss(scores, labels[t])
            loss.backward()
            for weight in weights:
                weight.data.add_(weight.grad.data, alpha=-1e-3)
                weight.grad = None
            loss.item()

    lengths = np.random.default_rng(0).integers(3, 15, 600)
    train(lengths[:500])
    before = tl.report().eager_operations
    assert native_operations(lambda: train(lengths[500:])) > tl.report().eager_operations - before


def test_a_cache_that_only_grows_is_compiled_within_the_first_text():
    layers, caches = [nn.Linear(64, 64) for _ in range(20)], [tl.ones(1, 4, 64)] * 20

    @tl.no_grad()
    def write():
        for _ in range(200):
            x = tl.ones(1, 1, 64)
            for i, layer in enumerate(layers):
                caches[i] = tl.cat([caches[i], x := layer(x)], 1)
                x = nn.functional.scaled_dot_product_attention(x, caches[i], caches[i])
            x.tolist()

    before = tl.report().eager_operations
    assert native_operations(write) > (tl.report().eager_operations - before) / 2


@pytest.mark.parametrize("spent", [0.0, economy.ALLOWANCE])
def test_a_pause_for_want_of_allowance_ends_when_that_has_grown(spent):
    """Any other needs more evidence, after a loan that did not pay."""
    budget = economy.Economy()
    budget.add_work(1.0, 10_000)
    budget.compiling, budget.loans, budget.credit = spent, 3, -0.5
    budget.take_nap()
    lent = [budget.lends(2000, outline=0) for _ in range(20)]
    assert any(lent) == bool(spent) and not any(lent[:10])


def test_one_large_main_loop_may_go_beyond_the_allowance():
    account = economy.Economy()
    account.work = account.interpreted = 3.0
    assert not account.pays(heat=2.9, cost=4.0)
    assert account.pays(heat=3.0, cost=4.0)
    account.work = 8.0  # so it is one among others
    assert not account.pays(heat=3.0, cost=4.0)
    account.add_compilation(4.0)
    assert not account.pays(heat=3.0, cost=4.0, since=5.0)
