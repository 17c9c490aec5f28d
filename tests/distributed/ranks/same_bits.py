"""Rank 0 turns native at once and rank 1 stays with NumPy, yet their weights are the same."""

import copy
import warnings

import torch
import torch.distributed as dist
import torch.nn.functional as F
from support import assert_same_bits, run_checks
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

import tinygrad_like as tl
from tinygrad_like.compiler.paths.economy import Economy
from tinygrad_like.core.deferral import wake

dist.init_process_group("gloo")
rank = dist.get_rank()
warnings.filterwarnings("error", "DistributedDataParallel")  # no repair may hide a difference
Economy.pays = lambda *args: rank == 0
Economy.add_work = lambda *args: None


class Lamb(torch.optim.Optimizer):
    """Sums over weights, products and tanh, which machine code rounds in its own way."""

    def __init__(self, params):
        super().__init__(params, {"lr": 0.01})

    @torch.no_grad()
    def step(self):
        for p in self.param_groups[0]["params"]:
            change = p.grad.add(p, alpha=0.1).tanh()
            change = change @ (change.t() @ change) if p.ndim == 2 else change
            p.sub_(change * (self.param_groups[0]["lr"] * p.norm() / change.norm()))


def train(make_optimizer, wrapped=DDP, compiled=lambda step: step, evaluates=False):
    torch.manual_seed(rank)
    wake()
    model = nn.Sequential(nn.Linear(40, 70), nn.Tanh(), nn.Linear(70, 3))
    ddp = wrapped(model)
    average, optimizer = copy.deepcopy(model), make_optimizer(ddp.parameters())
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 20)

    @compiled
    def step(x, y):
        optimizer.zero_grad()
        F.cross_entropy(ddp(x), y).backward()
        if evaluates:
            with torch.no_grad():
                average(x).sum().item()
        norm = nn.utils.clip_grad_norm_(ddp.parameters(), 0.1)
        if rank == 0:
            float(norm + model[0].weight.norm())
        optimizer.step()
        with torch.no_grad():
            model[2].weight.copy_(F.normalize(model[2].weight))
            for slow, fast in zip(average.parameters(), model.parameters(), strict=True):
                slow.lerp_(fast, 0.1)

    for turn in range(12):
        rows = 8 + rank * (turn % 3)
        step(torch.randn(rows, 40), torch.randint(3, (rows,)))
        schedule.step()
        assert_same_bits([*model.parameters(), *average.parameters()])
    return ddp, optimizer


def native_share(work):
    before = tl.report()
    work()
    after = tl.report()
    native = after.native_operations - before.native_operations
    return native / (native + after.eager_operations - before.eager_operations)


def check_the_librarys_optimizer_and_that_the_step_is_native():
    ddp, optimizer = train(lambda params: torch.optim.AdamW(params, 0.01, (0.1, 0.4)))
    x = torch.randn(8, 40)

    def step():
        optimizer.zero_grad()
        ddp(x).square().mean().backward()
        optimizer.step()

    @torch.no_grad()
    def evaluate():
        ddp.module(x).sum().item()

    for work in step, evaluate:
        shares = [native_share(work) for _ in range(8)]
        assert shares[-1] > 0.9 if rank == 0 else not any(shares), (work, shares)


def check_an_optimizer_of_the_users():
    train(Lamb)


def check_a_forward_pass_between_backward_and_the_update():
    for optimizer in Lamb, torch.optim.AdamW:
        train(optimizer, evaluates=True)


def check_compiled_models():
    for wrapped in lambda x: DDP(torch.compile(x)), lambda x: torch.compile(DDP(x), fullgraph=True):
        train(lambda params: torch.optim.SGD(params, 0.1, 0.9), wrapped)


def check_a_compiled_step():
    with warnings.catch_warnings(record=True) as caught:
        train(lambda params: torch.optim.Adam(params, 0.01), compiled=torch.compile)
    assert ["distributed" in str(each.message) for each in caught] == [True], caught


run_checks(globals())
