"""For the scripts of this folder, which every rank runs under the runner."""

import contextlib
import re

import torch.distributed as dist


def everyones(item):
    items = [None] * dist.get_world_size()
    dist.all_gather_object(items, item)
    return items


def assert_same_bits(tensors):
    found = everyones([x.detach().numpy().tobytes() for x in tensors])
    assert found[0] and all(each == found[0] for each in found)


@contextlib.contextmanager
def raises(kind, pattern):
    """As pytest's, which would take each rank long to import."""
    try:
        yield
    except kind as error:
        assert re.search(pattern, str(error), re.S), error
    else:
        raise AssertionError(f"no {kind.__name__}")


def run_checks(namespace):
    for name, check in list(namespace.items()):
        if name.startswith("check_"):
            check()
    if set(everyones("passed")) == {"passed"} and dist.get_rank() == 0:
        print(f"all {dist.get_world_size()} passed")
