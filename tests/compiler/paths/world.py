"""A training loop that can be stopped between any two of its lines, and what may happen there.

Each surprise takes a world and returns what it saw, which has to be the same deferred and eager.
"""

import copy
import gc
import io
import threading

import numpy as np

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tinygrad_like import nn

OPTIMIZERS = {
    "sgd": lambda p: tl.optim.SGD(p, 0.05),
    "momentum": lambda p: tl.optim.SGD(p, 0.05, momentum=0.9, weight_decay=0.01),
    "adamw": lambda p: tl.optim.AdamW(p, 0.01, eps=1e-3),
}
HABITS = [
    *("dropout", "batch norm", "in place", "carry", "penalty", "two optimizers", "accumulate"),
    *("clip", "average", "schedule", "branch", "read", "by hand", "gather", "fill", "metrics"),
    *("cache", "target", "normal", "chances"),
]


class World:
    def __init__(self, habits, optimizer):
        self.habits, self.rng, self.turn = habits, np.random.default_rng(0), 0
        layers = [nn.Linear(4, 6, bias=False), nn.ReLU(inplace="in place" in habits)]
        layers[1:1] = [nn.BatchNorm1d(6)] * ("batch norm" in habits)
        layers += [nn.Dropout(0.3)] * ("dropout" in habits)
        self.body, self.head = nn.Sequential(*layers), nn.Linear(6, 3)
        self.model = nn.Sequential(self.body, self.head).double()
        self.average = copy.deepcopy(self.model).requires_grad_(False)
        parts = [self.body, self.head] if "two optimizers" in habits else [self.model]
        self.optimizers = [OPTIMIZERS[optimizer](part.parameters()) for part in parts]
        self.schedule = tl.optim.lr_scheduler.ExponentialLR(self.optimizers[0], 0.99)
        self.buffer, self.labels = np.zeros((5, 4)), np.zeros(5, np.int64)
        self.carried, self.total = tl.zeros(5, 6, dtype=tl.float64), tl.zeros((), dtype=tl.float64)
        self.cache = tl.zeros(5000 if "cache" in habits else 2, 5, 3, dtype=tl.float64)
        self.cached = self.cache[:2]
        self.x = self.h = self.scores = self.loss = tl.ones(5, 3, dtype=tl.float64)
        self.kept, self.handles, self.seen, self.rows = [], [], [], 5
        self.lines = iter(())

    @property
    def weights(self):
        return list(self.model.parameters())

    def advance(self):
        """Run one line. After an error the turn is over, as in a loop that catches it."""
        try:
            next(self.lines)
        except StopIteration:
            self.lines = self._turn()

    def finish_turn(self):
        for _ in self.lines:
            pass
        self.lines = self._turn()

    def _turn(self):
        self.turn += 1
        self.buffer[:], self.labels[:] = self.rng.normal(size=(5, 4)), self.rng.integers(0, 3, 5)
        yield from self._forward()
        if "accumulate" not in self.habits or self.turn % 2:
            self.model.zero_grad()
            yield
        self.loss.backward()
        yield
        if "accumulate" not in self.habits or self.turn % 2 == 0:
            yield from self._update()
        if "metrics" in self.habits:
            self.total += self.loss.detach() * 0.5
            self.kept = [*self.kept[-5:], self.scores.argmax(1)]

    def _forward(self):
        habits, rows = self.habits, self.rows
        self.x, y = tl.from_numpy(self.buffer[:rows]), tl.from_numpy(self.labels[:rows])
        if "penalty" in habits:
            self.x = self.x.clone().requires_grad_()
        self.h = self.body(self.x)
        yield
        if "carry" in habits:
            self.h = (self.h + self.carried[:rows]).tanh()
            self.carried = tl.cat([self.h.detach(), self.carried[rows:]])
        if "fill" in habits:
            filled = tl.zeros(rows, 6, dtype=tl.float64)
            filled[:, :2], filled[:, 2:] = self.h[:, 4:], self.h[:, :4] * 2
            self.h = filled
        self.scores = self.head(self.h)
        yield
        if "cache" in habits:
            with tl.no_grad():
                self.cache[self.turn % 2, :rows].copy_(self.scores)
            yield
            self.scores = self.scores + self.cache[: self.turn % 2 + 1].detach().mean() * 0.1
        self.loss = F.cross_entropy(self.scores, y) * (1 + 1 / self.turn)
        if "normal" in habits:
            normal = tl.distributions.Normal(self.scores, self.scores.square() + 1)
            self.loss = self.loss - 0.1 * normal.log_prob(self.h[:, :3]).mean()
        if "chances" in habits:
            chances = self.scores.sigmoid()
            self.loss = self.loss + F.binary_cross_entropy(
                chances, self.h[:, :3].sigmoid().detach()
            )
        if "gather" in habits:
            self.loss = (
                self.loss + self.scores.gather(1, self.scores.argmin(1, True)).square().sum()
            )
        yield
        if "penalty" in habits:
            (slope,) = tl.autograd.grad(self.scores.sum(), self.x, create_graph=True)
            self.loss = self.loss + 0.1 * slope.square().mean()
            yield
        if "branch" in habits and self.scores[0, 0] > 0:
            self.loss = self.loss * 0.5
        if "read" in habits:
            self.seen.append(self.loss.item())

    def _update(self):
        if "clip" in self.habits:
            nn.utils.clip_grad_norm_(self.weights, 0.5)
            yield
        if "by hand" in self.habits:
            with tl.no_grad():
                for weight in self.weights:
                    if weight.grad is not None:
                        weight -= 0.01 * weight.grad
            yield
        for optimizer in self.optimizers:
            optimizer.step()
            yield
        if "schedule" in self.habits:
            self.schedule.step()
        if "average" in self.habits:
            share = 1 / (1 + self.turn)
            with tl.no_grad():
                for slow, fast in zip(self.average.parameters(), self.weights, strict=True):
                    slow.mul_(1 - share).add_(fast, alpha=share)
            yield
        if "target" in self.habits:
            for slow, fast in zip(self.average.parameters(), self.weights, strict=True):
                slow.data.copy_(0.1 * fast.data + 0.9 * slow.data)
            yield


SURPRISES = {}


def surprise(function):
    SURPRISES[function.__name__] = function
    return function


def in_thread(function):
    given = []
    thread = threading.Thread(target=lambda: given.append(attempt(function)))
    thread.start()
    thread.join()
    return given


def attempt(function, *args):
    """What it returns as plain data, or the error that it raises."""
    try:
        return plain(function(*args))
    except (RuntimeError, IndexError, ValueError, TypeError) as error:
        return f"{type(error).__name__}: {error}"


def plain(x):
    if isinstance(x, tl.Tensor):
        return [np.array(x.tolist()), str(x.dtype), x.requires_grad, x.is_leaf]
    if isinstance(x, dict):
        return [[key, plain(value)] for key, value in x.items()]
    return [plain(each) for each in x] if isinstance(x, (list, tuple)) else x


def pick(world, n):
    """One of the tensors that the loop has in hand."""
    gradients = [w.grad for w in world.weights if w.grad is not None]
    found = [world.h, world.scores, world.loss, world.x, world.carried, world.total]
    found += [*world.weights, *gradients, *world.kept, *[world.cached] * ("cache" in world.habits)]
    return found[n % len(found)]


@surprise
def read(world, n):
    return pick(world, n)


@surprise
def read_in_a_thread(world, n):
    return in_thread(lambda: pick(world, n) * 2)


@surprise
def look_without_reading(world, n):
    x = pick(world, n)
    return x.shape, str(x.dtype), x.requires_grad, x.dim()


@surprise
def name_the_history(world, n):
    return repr(pick(world, n).grad_fn)


@surprise
def keep(world, n):
    world.kept.append(pick(world, n))


@surprise
def keep_something_like_it(world, n):
    x = pick(world, n)
    ways = [x.detach, x.clone, lambda: x.data, lambda: x[None], x.flatten, x.sum, lambda: x * 2]
    world.kept.append(ways[n // 7 % len(ways)]())


@surprise
def read_and_drop_what_is_kept(world, n):
    kept, world.kept = world.kept, []
    return kept


@surprise
def write_to_a_view(world, n):
    with tl.no_grad():
        pick(world, n).flatten()[:1] = 0.25


@surprise
def write_through_data(world, n):
    pick(world, n).data.mul_(0.75)


@surprise
def write_with_history(world, n):
    pick(world, n)[..., None].mul_(0.5)


@surprise
def write_in_place(world, n):
    pick(world, n).add_(world.head.bias.sum() * 0.1)


@surprise
def write_in_a_thread(world, n):
    return in_thread(lambda: pick(world, n).data.mul_(0.5).shape)


@surprise
def replace_data(world, n):
    x = pick(world, n)
    x.data = x.data - 0.01


@surprise
def take_an_array(world, n):
    world.seen.append(pick(world, n).detach().numpy())


@surprise
def refill_the_buffer(world, n):
    world.buffer[:] = n / 50


@surprise
def spoil_a_label(world, n):
    world.labels[0] = 3 + n


@surprise
def index_by_a_computed_value(world, n):
    index = world.scores.argmax(1) + n % 3
    return world.scores[0][index]


@surprise
def factorize(world, n):
    gram = world.scores.t() @ world.scores
    return tl.linalg.cholesky(gram + (1 - n % 2 * 100) * tl.eye(3, dtype=tl.float64))


@surprise
def hook_a_tensor(world, n):
    def hook(gradient):
        world.seen.append(gradient.sum().item())
        return gradient * 0.9

    world.handles.append(pick(world, n).register_hook(hook))


@surprise
def hook_a_module(world, n):
    def hook(module, inputs, output):
        world.kept = [*world.kept[-5:], output]
        return output * 0.9 if n % 2 else None

    world.handles.append(world.body.register_forward_hook(hook))


@surprise
def remove_hooks(world, n):
    while world.handles:
        world.handles.pop().remove()


@surprise
def retain_a_gradient(world, n):
    world.kept.append(pick(world, n))
    world.kept[-1].retain_grad()


@surprise
def read_gradients(world, n):
    return [x.grad for x in (*world.weights, world.x, *world.kept)]


@surprise
def differentiate_on_the_side(world, n):
    x, wanted = pick(world, n), [w for w in world.weights if w.requires_grad]
    return tl.autograd.grad(
        x.sum(), wanted, retain_graph=True, create_graph=n % 3 == 0, allow_unused=True
    )


@surprise
def go_backward(world, n):
    pick(world, n).sum().backward(retain_graph=n % 3 > 0)


@surprise
def freeze_or_thaw(world, n):
    weight = world.weights[n % len(world.weights)]
    weight.requires_grad_(not weight.requires_grad)


@surprise
def zero_the_gradients(world, n):
    world.optimizers[0].zero_grad(set_to_none=n % 2 == 0)


@surprise
def set_a_gradient(world, n):
    world.head.bias.grad = world.scores.detach().mean(0)


@surprise
def step_again(world, n):
    world.optimizers[-1].step()


@surprise
def change_a_setting(world, n):
    world.optimizers[0].param_groups[0]["lr" if n % 2 else "weight_decay"] = n / 2000


@surprise
def switch_mode(world, n):
    world.model.train(n % 3 > 0)


@surprise
def shorten_the_batch(world, n):
    world.rows = 5 - n % 2


@surprise
def evaluate(world, n):
    with tl.no_grad():
        world.kept.append(world.model(tl.ones(5, 4, dtype=tl.float64).cumsum(0)))


@surprise
def draw(world, n):
    world.kept.append(tl.randn_like(world.scores) * world.head.bias.detach())


@surprise
def save_and_load(world, n):
    file = io.BytesIO()
    tl.save([world.model.state_dict(), world.optimizers[0].state_dict()], file)
    file.seek(0)
    weights, optimizer = tl.load(file)
    world.average.load_state_dict(weights)
    world.optimizers[0].load_state_dict(optimizer)
    return weights


@surprise
def load_the_average(world, n):
    world.model.load_state_dict(world.average.state_dict())


@surprise
def copy_the_model(world, n):
    world.handles and remove_hooks(world, n)
    world.average = copy.deepcopy(world.model).requires_grad_(False)


@surprise
def compute_eagerly(world, n):
    with tl.eager():
        world.kept.append(pick(world, n) * 3)


@surprise
def watch(world, n):
    with tl.autograd.detect_anomaly():
        world.kept.append(world.head(world.h[:, :1].expand(-1, 6)))


@surprise
def collect_garbage(world, n):
    gc.collect(0)


def everything(world):
    states = [list(optimizer.state.values()) for optimizer in world.optimizers]
    weights = world.model.state_dict(), world.average.state_dict()
    tensors = world.kept, world.total, world.cached
    return weights, states, read_gradients(world, 0), world.seen, tensors
