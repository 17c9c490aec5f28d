"""Every collective call, on three ranks."""

import os

import threadpoolctl
import torch
import torch.distributed as dist
from support import assert_same_bits, everyones, raises, run_checks

NAMES = "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"
before, cores = [int(os.environ[name]) for name in NAMES], torch.get_num_threads()
dist.init_process_group("gloo")
rank, Op = dist.get_rank(), dist.ReduceOp


def check_the_world():
    assert before == [rank, 3, rank, 3] and dist.get_world_size() == 3
    assert everyones(rank) == [0, 1, 2]
    share = max(1, len(os.sched_getaffinity(0)) // 3) if hasattr(os, "sched_getaffinity") else cores
    threads = [each["num_threads"] for each in threadpoolctl.threadpool_info()]
    assert max([torch.get_num_threads(), *threads]) <= share


def check_reductions():
    for op, expected in (Op.SUM, 6), (Op.AVG, 2), (Op.PRODUCT, 6), (Op.MIN, 1), (Op.MAX, 3):
        for shape in (), (0,), (2,), (5, 7):
            x = torch.full(shape, rank + 1.0)
            assert dist.all_reduce(x, op) is None
            assert torch.equal(x, torch.full(shape, float(expected)))
    flags, bits = torch.tensor([rank == 1, False]), torch.tensor(1 << rank)
    assert dist.all_reduce(flags, async_op=True).wait() and flags.tolist() == [True, False]
    dist.all_reduce(bits, Op.BOR)
    assert bits.item() == 7
    whole = torch.ones(2, 3)
    dist.reduce(whole[:, 1], dst=2)
    assert whole.tolist() == [[1, 3 if rank == 2 else 1, 1]] * 2
    noise = torch.randn(100_003)
    expected = sum(everyones(noise))
    dist.all_reduce(noise)
    torch.testing.assert_close(noise, expected)
    assert_same_bits([noise])


def check_a_reduced_loss_keeps_its_gradient():
    w = torch.nn.Parameter(torch.tensor(2.0))
    loss = w * w
    dist.all_reduce(loss)
    loss.backward()
    assert (loss.item(), w.grad.item()) == (12, 4)


def check_moves():
    w = torch.nn.Parameter(torch.full((2, 3), float(rank)).t())
    dist.broadcast(w, 1)
    assert w.sum().item() == 6 and w.is_leaf
    parts = [torch.zeros(n + 1, dtype=torch.int64) for n in range(3)]
    dist.all_gather(parts, torch.full((rank + 1,), rank))
    assert torch.cat(parts).tolist() == [0, 1, 1, 2, 2, 2]
    joined = torch.zeros(6)
    dist.all_gather_into_tensor(joined, torch.tensor([rank, 9.0]))
    assert joined.tolist() == [0, 9, 1, 9, 2, 9]
    dist.gather(torch.tensor(rank + 5.0), list(joined[:3]) if rank == 1 else None, dst=1)
    assert joined[:3].tolist() == ([5, 6, 7] if rank == 1 else [0, 9, 1])
    own = torch.zeros(())
    dist.scatter(own, list(joined[:3]) if rank == 1 else None, src=1)
    assert own.item() == rank + 5


def check_objects():
    items = [{"rank": rank}, torch.tensor(rank)]
    dist.broadcast_object_list(items, src=2)
    assert items == [{"rank": 2}, 2]
    items = [None] * 3
    dist.gather_object("a" * rank, items if rank == 0 else None)
    assert items == (["", "a", "aa"] if rank == 0 else [None] * 3)
    own = [None]
    dist.scatter_object_list(own, items)
    assert own == ["a" * rank]


def check_a_subgroup():
    pair, x = dist.new_group([2, 0]), torch.tensor([rank + 1.0])
    assert (dist.get_rank(pair), dist.get_world_size(pair)) == [(0, 2), (-1, -1), (1, 2)][rank]
    assert dist.get_process_group_ranks(pair) == [0, 2]
    dist.broadcast(x, 2, group=pair)
    dist.all_reduce(x, group=pair)
    assert x.item() == [6, 2, 6][rank]


def check_calls_that_differ():
    with raises(dist.DistError, r"rank 0: barrier\(\).*rank 1: all_reduce\(float32 \(2,\), SUM\)"):
        dist.all_reduce(torch.ones(2)) if rank else dist.barrier()
    with raises(dist.DistError, r"float32 \(1,\).*rank 2: .*float32 \(2,\)"):
        dist.all_reduce(torch.ones(1 + rank // 2))
    with raises(dist.DistError, "rank 1: broadcast.*rank 1"):
        dist.broadcast(torch.ones(1), rank)


def check_bad_arguments():
    with raises(TypeError, "got float, needs a tensor"):
        dist.all_reduce(1.0)
    with raises(TypeError, "AVG is not for int64"):
        dist.all_reduce(torch.tensor(1), Op.AVG)
    with raises(ValueError, "got rank 3"):
        dist.broadcast(torch.ones(1), 3)
    with raises(ValueError, "a list of 1, needs one of 3"):
        dist.all_gather([torch.ones(1)], torch.ones(1))
    with raises(ValueError, r"\(2,\) to fill, needs float32 \(1,\)"):
        dist.all_gather([torch.ones(2)] * 3, torch.ones(1))
    with raises(ValueError, "different ranks below 3"):
        dist.new_group([1, 1])


def check_a_script_that_takes_a_gpu_for_granted():
    with raises(NotImplementedError, "cuda"):
        torch.ones(1).to(f"cuda:{rank}")
    torch.cuda.set_device(f"cuda:{rank}")
    model = torch.nn.Linear(1, 1).to(rank)
    assert model(torch.ones(1, device=f"cuda:{rank}").cuda()).device.type == "cpu"
    torch.save(torch.ones(1), f"{rank}.pt")
    assert torch.load(f"{rank}.pt", map_location=f"cuda:{rank}").item() == 1


def check_what_libraries_do_at_import_once_this_is_available():
    from torch.distributed import all_to_all_single
    from torch.distributed.tensor import Replicate, Shard

    assert isinstance(Replicate(), Replicate) and isinstance(Shard(0), Shard)
    with raises(NotImplementedError, "all_to_all_single"):
        all_to_all_single()


def check_joining_again():
    dist.destroy_process_group()
    assert not dist.is_initialized()
    dist.init_process_group("mpi", rank=rank, world_size=3)


run_checks(globals())
