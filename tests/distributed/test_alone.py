"""What needs no other rank, nor MPI."""

import os
import sys

import numpy as np
import pytest

import tinygrad_like as tl
from tests.compiler.paths.support import deferring
from tinygrad_like import distributed as dist
from tinygrad_like import nn, optim
from tinygrad_like.core.deferral import Ranks
from tinygrad_like.distributed import buckets, launch, world
from tinygrad_like.optim.rule import RuleOptimizer
from tinygrad_like.utils.data import DistributedSampler


def test_without_the_extra_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    assert not dist.is_available() and not dist.is_initialized()
    with pytest.raises(ImportError, match=r"pip install 'tinygrad_like\[mpi\]' mpich"):
        dist.init_process_group("gloo")


def test_errors_before_there_is_a_group():
    with pytest.raises(ValueError, match="'nccl', needs 'gloo' or 'mpi'"):
        dist.init_process_group("nccl")
    for call in (
        dist.get_rank,
        dist.barrier,
        lambda: DistributedSampler([1]),
        lambda: nn.parallel.DistributedDataParallel(nn.Linear(1, 1)),
    ):
        with pytest.raises(ValueError, match="call init_process_group first"):
            call()


OPEN_MPI = {f"OMPI_COMM_WORLD_{x}": y for x, y in [("RANK", 5), ("SIZE", 8), ("LOCAL_RANK", 1)]}
SLURM = {"SLURM_PROCID": 3, "SLURM_STEP_NUM_TASKS": 4, "SLURM_LOCALID": 0}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (OPEN_MPI | SLURM, ["5", "8", "1"]),
        (SLURM | {"PMI_RANK": 3, "PMI_SIZE": 4}, ["3", "4", "0"]),
        ({"SLURM_PROCID": 0, "SLURM_NTASKS": 4}, [None] * 3),  # the batch script itself
        (SLURM | {"SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 1}, [None] * 3),
    ],
)
def test_torchruns_variables(monkeypatch, given, expected):
    monkeypatch.setattr(os, "environ", {name: str(value) for name, value in given.items()})
    launch.adopt_launcher()
    assert [os.environ.get(name) for name in launch.VARIABLES[:3]] == expected


def test_ranks_share_out_the_cores():
    six = set(range(6))
    assert world.share_of_cpus([six] * 3, 0, quota=0) == 2
    assert world.share_of_cpus([six] * 7, 0, quota=0) == 1
    assert world.share_of_cpus([six] * 2, 0, quota=4) == 2
    assert world.share_of_cpus([{0, 1, 2, 3}, {4, 5}], 0, quota=0) == 4  # bound by the launcher


def test_gradients_travel_in_few_buckets():
    class Twins:
        messages = []

        def size(self):
            return 2

        def combine(self, array):
            self.messages.append(array.nbytes)
            array *= 2

    parameters = [tl.randn(size) for size in (*[60] * 100, 9000, 1)]
    terms = [[p.numpy()] for p in parameters]
    averages = buckets.averaged(Twins(), parameters, terms, 2**14)
    assert Twins.messages == [64 * 256, 36 * 256, 9008 * 4, 64]
    np.testing.assert_array_equal(np.concatenate(averages), tl.cat(parameters).numpy())


@pytest.mark.parametrize("count", [0, 1, 10, 12])
@pytest.mark.parametrize("drop_last", [False, True])
def test_the_sampler_shares_as_pytorchs(torch, count, drop_last):
    for rank in range(4):
        args = range(count), 4, rank, False, 0, drop_last
        ours, theirs = DistributedSampler(*args), torch.utils.data.DistributedSampler(*args)
        assert (list(ours), len(ours)) == (list(theirs), len(theirs))


def test_the_sampler_shuffles_alike_on_all_ranks_and_anew_each_epoch():
    samplers, orders = [DistributedSampler(range(30), 3, rank) for rank in range(3)], []
    for epoch in 0, 1, 0:
        for sampler in samplers:
            sampler.set_epoch(epoch)
        orders.append([index for sampler in samplers for index in sampler])
        assert sorted(orders[-1]) == list(range(30))
    assert orders[0] == orders[2] != orders[1]


def test_sync_batch_norm_alone_is_the_plain_layer():
    model, x = nn.Sequential(nn.BatchNorm2d(3, bias=False).eval()), tl.randn(4, 3, 2, 2)
    plain = model[0]
    (layer,) = nn.SyncBatchNorm.convert_sync_batchnorm(model)
    assert type(layer) is nn.SyncBatchNorm and not layer.training
    assert layer.weight is plain.weight and layer.bias is None
    tl.testing.assert_close(layer.train()(x), plain.train()(x))


OPTIMIZERS = {
    "SGD": lambda w: optim.SGD(w, 0.1, 0.3, 0.1, weight_decay=0.01),
    "Nesterov": lambda w: optim.SGD(w, 0.1, 0.9, nesterov=True, maximize=True),
    "Momentum": lambda w: optim.Momentum(w, 0.1, 0.7, (-0.9, 1.1)),
    "Adam": lambda w: optim.Adam(w, 0.1, (0.3, 0.97), weight_decay=0.1, amsgrad=True),
    "AdamW": lambda w: optim.AdamW(w, 0.03, (0.8, 0.7)),
    "Adagrad": lambda w: optim.Adagrad(w, 0.1, 0.01, 0.1),
    "RMSprop": lambda w: optim.RMSprop(w, 0.1, 0.3, momentum=0.7, centered=True),
    "Adadelta": lambda w: optim.Adadelta(w, 0.3, 0.7, weight_decay=0.1),
}
OPTIMIZERS |= {
    name: kind
    for name, kind in vars(optim).items()
    if isinstance(kind, type) and issubclass(kind, RuleOptimizer) and name not in OPTIMIZERS
}


@pytest.mark.not_at_once
@pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_among_ranks_an_update_has_the_same_bits_natively(monkeypatch, make):
    pytest.importorskip("llvmlite")
    monkeypatch.setattr(Ranks, "are_many", True)

    def train():
        draws = np.random.default_rng(0)
        # The smallest are flushed to zero, though they do not underflow.
        scales = [
            np.logspace(-37, 3, 203, dtype="f4"),
            np.logspace(-307, 3, 50),
            np.full(9, 1e-35, "f4"),
        ]
        scales += [np.logspace(-4, 2, 70).astype(each.numpy) for each in (tl.half, tl.bfloat16)]
        weights = [nn.Parameter(tl.tensor(each)) for each in scales]
        optimizer = make(weights)
        for _ in range(12):
            for w, scale in zip(weights, scales, strict=True):
                w.grad = tl.tensor(scale * draws.standard_normal(len(scale)), dtype=w.dtype)
            optimizer.step()
            optimizer.param_groups[0]["lr"] *= 0.93
        state = [x for held in optimizer.state.values() for x in held.values() if tl.is_tensor(x)]
        return [x.detach().double().numpy().tobytes() for x in (*weights, *state)]

    with tl.eager():
        expected = train()
    before = tl.report().native_operations
    with deferring():
        assert train() == expected
    assert tl.report().native_operations > before
