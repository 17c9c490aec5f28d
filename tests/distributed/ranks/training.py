"""Data-parallel training against one process on the joined batch."""

import copy
import warnings

import torch
import torch.distributed as dist
import torch.nn.functional as F
from support import assert_same_bits, everyones, raises, run_checks
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
torch.set_default_dtype(torch.float64)
torch.manual_seed(rank)


def gradients(model):
    return [p.grad for p in model.parameters()]


def batch(step, *shape, sizes=(4,) * size):
    """All ranks' rows, and this one's."""
    whole = torch.randn(sum(sizes), *shape, generator=torch.Generator().manual_seed(step))
    return whole, whole.split(list(sizes))[rank]


def check_clipping_accumulation_and_batch_norm():
    model = nn.Sequential(
        *(nn.Conv1d(2, 3, 1), nn.BatchNorm1d(3), nn.Tanh(), nn.Flatten()),
        *(nn.Linear(15, 4), nn.BatchNorm1d(4, momentum=None), nn.Tanh(), nn.Linear(4, 1)),
    )
    model[1].running_mean.fill_(rank)
    alone = everyones(model)[0]
    ddp = DDP(nn.SyncBatchNorm.convert_sync_batchnorm(model), bucket_cap_mb=1e-4)
    assert type(model[5]) is nn.SyncBatchNorm
    assert_close(model.state_dict(), alone.state_dict(), rtol=0, atol=0)
    optimizers = [torch.optim.SGD(x.parameters(), 0.1, momentum=0.9) for x in (ddp, alone)]
    for step in range(6):
        # The sizes differ between the ranks, down to no row at all.
        halves = [batch(2 * step + n, 2, 5, sizes=(5, step % 3, 2)[:size]) for n in range(2)]
        with ddp.no_sync():
            (ddp(halves[0][1]).square().sum() * size).backward()
        (ddp(halves[1][1]).square().sum() * size).backward()
        for whole, _ in halves:
            alone(whole).square().sum().backward()
        for each, optimizer in zip((ddp, alone), optimizers, strict=True):
            assert nn.utils.clip_grad_norm_(each.parameters(), 0.5) > 0.5
            optimizer.step()
            optimizer.zero_grad(set_to_none=step % 2)
        assert_same_bits(model.state_dict().values())
    assert_close(model.state_dict(), alone.state_dict())


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.ways = nn.ModuleList(nn.Linear(3, 3) for _ in range(size + 1))
        self.single = nn.Linear(3, 1).float()
        self.register_buffer("seen", torch.zeros(2))
        self.register_buffer("late", torch.zeros(()))
        self.register_buffer("repeated", torch.arange(3).expand(2, 3))

    def forward(self, x, way):
        self.seen = self.seen + x.detach().sum()
        if way:
            self.late += 1
        return self.single(checkpoint(self.ways[way], x).float()).square().mean()


def check_unused_parameters_and_buffers():
    ddp = DDP(Branches())
    alone, (whole, own) = copy.deepcopy(ddp.module), batch(0, 3)
    ddp(own, rank).backward()
    (sum(alone(x, way) for way, x in enumerate(whole.chunk(size))) / size).backward()
    assert ddp.module.ways[size].weight.grad is None
    assert_close(gradients(ddp), gradients(alone), rtol=1e-5, atol=1e-6)
    assert_close([ddp.module.seen[0], ddp.module.late], [whole[:4].sum(), torch.zeros(())])


def check_half_precision():
    for dtype in torch.float16, torch.bfloat16:
        ddp = DDP(nn.Linear(3, 1).to(dtype))
        ddp(torch.full((3,), 2.0 * rank, dtype=dtype)).sum().backward()
        assert_close(ddp.module.weight.grad, torch.full((1, 3), size - 1, dtype=dtype))
        total = torch.ones(2, dtype=dtype)
        dist.all_reduce(total)
        assert total.tolist() == [size] * 2
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            dist.all_reduce(total.fill_(torch.finfo(dtype).max))
        assert total.isinf().all()


def check_which_passes_exchange():
    first, second, (whole, own) = DDP(nn.Linear(3, 3)), DDP(nn.Linear(3, 1)), batch(1, 3)
    both = nn.Sequential(first.module, second.module)
    expected = torch.autograd.grad(both(whole).square().mean(), list(both.parameters()))
    losses = [second(first(own)).square().mean() for _ in range(2)]
    if rank == 0:  # none of this is the other ranks' business
        torch.ones(1, requires_grad=True).sum().backward()
        with torch.no_grad():
            first(own)
    losses[0].backward(retain_graph=True)
    losses[0].backward()
    losses[1].backward()
    assert_close(gradients(both), [3 * each for each in expected])
    both.zero_grad()
    if rank == 0:
        both(own).sum().backward()
    with first.no_sync():
        first(own).square().sum().backward()
    assert len(set(everyones(first.module.bias.grad.sum().item()))) == size


def check_a_grad_that_was_given_other_data_keeps_its_dtype():
    ddp, (whole, own) = DDP(nn.Linear(3, 2)), batch(0, 3)
    ddp(own).sum().backward()
    gradient = ddp.module.weight.grad
    gradient.data = gradient.float()
    ddp(own).sum().backward()
    assert gradient.numpy().dtype == "float32"
    assert_close(gradient[0], 2 * whole.sum(0).float() / size)


def check_accumulation_after_one_rank_has_evaluated_with_gradients():
    ddp, (whole, own) = DDP(nn.Linear(3, 2)), batch(4, 3)
    expected = torch.autograd.grad(ddp.module(whole).square().mean(), list(ddp.parameters()))
    if rank == 0:
        ddp(own).argmax()
    with ddp.no_sync():
        ddp(own).square().mean().backward()
    ddp(own).square().mean().backward()
    assert_close(gradients(ddp), [2 * each for each in expected])
    assert_same_bits(gradients(ddp))


def check_one_rank_alone_after_forward_passes_that_shared_a_backward_pass():
    ranks = dist.new_group()
    ddp, (_, own) = DDP(nn.Linear(3, 2), process_group=ranks), batch(5, 3)
    (ddp(own) * ddp(-own)).sum().backward()
    if rank == 0:
        with ddp.no_sync():
            ddp.module(own).sum().backward()
    dist.destroy_process_group(ranks)
    ddp.zero_grad()
    ddp.module(own).sum().backward()
    assert_close(ddp.module.weight.grad[0], own.sum(0))


def check_what_each_rank_has_for_itself():
    model = nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1 + rank))
    model.register_buffer("queue", torch.tensor(rank))
    model._ddp_params_and_buffers_to_ignore = ["queue", "1.weight", "1.bias"]
    ddp = DDP(model)
    (ddp(torch.ones(1)).sum() * rank).backward()
    assert (model.queue.item(), model[1].bias.grad.tolist()) == (rank, [rank] * (1 + rank))
    assert_same_bits([model[0].weight, model[0].weight.grad])


def check_weights_that_are_replaced_or_thawed():
    ddp, (_, own) = DDP(nn.Linear(3, 2).requires_grad_(False)), batch(2, 3)
    ddp.load_state_dict(copy.deepcopy(ddp.state_dict()), assign=True)
    ddp.requires_grad_()(own).square().sum().backward()
    assert_same_bits(gradients(ddp))


def check_weights_that_differ_are_repaired():
    ddp, (_, own) = DDP(nn.Linear(3, 2)), batch(3, 3)
    ddp.module.bias.data.fill_(rank)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ddp(own).sum().backward()
    assert ["weights differed" in str(x.message) for x in caught] == [True] * (rank == 0)
    assert ddp.module.bias.tolist() == [0, 0]


def check_models_that_differ():
    with raises(dist.DistError, r"rank 0 has weight of float64 \(2, 3\).*rank 1 has .*\(3, 3\)"):
        DDP(nn.Linear(3, 2 + rank))
    with raises(dist.DistError, "rank 0 has nothing more, where rank 1 has bias"):
        DDP(nn.Linear(3, 2, bias=rank > 0))


def check_uneven_numbers_of_batches():
    ddp = DDP(nn.Linear(3, 2))
    with raises(dist.DistError, "rank 0: barrier.*rank 1: the gradient exchange.*of batches"):
        for _ in range(2 + rank):
            ddp(torch.ones(3)).sum().backward()
        dist.barrier()


def check_a_checkpoint_resumes_on_fewer_ranks():
    def train(model, steps, part, saved=None):
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        if saved:
            getattr(model, "module", model).load_state_dict(saved["model"])
            optimizer.load_state_dict(saved["optimizer"])
        for step in steps:
            optimizer.zero_grad()
            F.softplus(model(part(*batch(step, 3)))).mean().backward()
            optimizer.step()
        return optimizer

    ddp = DDP(nn.Linear(3, 2))
    unbroken = copy.deepcopy(ddp.module)
    train(unbroken, range(6), lambda whole, own: whole)
    optimizer = train(ddp, range(3), lambda whole, own: own)
    if rank == 0:
        torch.save({"model": ddp.module.state_dict(), "optimizer": optimizer.state_dict()}, "a.pt")
    fewer = dist.new_group(range(size - 1))
    if rank < size - 1:
        resumed = DDP(nn.Linear(3, 2), process_group=fewer)
        train(resumed, range(3, 6), lambda x, _: x.chunk(size - 1)[rank], torch.load("a.pt"))
        assert_close(resumed.module.state_dict(), unbroken.state_dict())


run_checks(globals())
