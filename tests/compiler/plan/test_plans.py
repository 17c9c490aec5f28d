"""The optimisations happen. That they keep results right is tested on random programs."""

import math

import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.support import assert_same, assert_trains_alike, planned_for, training_step
from tinygrad_like import nn
from tinygrad_like.compiler.machine import AVX2
from tinygrad_like.compiler.plan.fetching import wanted
from tinygrad_like.compiler.plan.hazards import dependencies
from tinygrad_like.compiler.plan.passes import plan_of


def program_of(function, *args):
    compiled = tl.compile(function, fullgraph=True)
    with planned_for(AVX2):
        compiled(*args), compiled(*args)
    return compiled._entries[0].replay.program, compiled.report().kernels


def test_a_chain_and_its_reduction_are_one_loop_with_no_buffer():
    def function(x):
        y = (x.T * 2).exp()
        return ((y + (x.T * 2).exp()) * y).sum(0), x.sin()[:0].sum()

    program, kernels = program_of(function, tl.ones(50, 40))
    assert [kernel.shape for kernel in kernels] == [(50, 40), (1,)]
    assert program.arena_size < 1000


@pytest.mark.parametrize("rows", [1, 16])
def test_the_gradient_of_a_large_weight_is_never_stored(rows):
    model = nn.Linear(600, 500, bias=False)
    step = training_step(model, tl.optim.SGD(model.parameters(), 0.1, momentum=0.9))
    program, _ = program_of(step, tl.ones(rows, 600))
    assert program.plan.layout.arena + program.plan.layout.kept < model.weight.numel() * 4 / 3


def test_the_time_steps_of_a_weight_gradient_are_one_product():
    weight = tl.randn(32, 32, requires_grad=True)

    def function(h):
        for _ in range(10):
            h = (h @ weight.T).tanh()
        return tl.autograd.grad(h.sum(), weight)

    program, kernels = program_of(function, tl.ones(4, 32))
    assert [kernel.shape for kernel in kernels if kernel.kind == "product"][19:] == [(32, 40, 32)]
    assert len(program.image.functions) < 15


def test_the_time_steps_of_a_recurrent_layer_need_no_barriers_and_no_code_of_their_own():
    def size_of_plan(steps):
        model = nn.LSTM(5, 128)
        step = training_step(
            model, tl.optim.SGD(model.parameters(), 0.1), lambda m, x: m(x)[0].sum()
        )
        program, _ = program_of(step, tl.ones(steps, 6, 5))
        return len(program.graph.ops), len(program.plan.stages), len(program.image.functions)

    (ops, stages, functions), (more_ops, more_stages, more_functions) = map(size_of_plan, [8, 240])
    assert more_ops == ops and more_stages < stages + 8 and more_functions < functions + 8


def test_a_batch_goes_through_all_layers_without_a_barrier_or_a_whole_activation():
    model = nn.Sequential(nn.MLP([64] * 5), nn.LayerNorm(64), nn.Softmax(1)).requires_grad_(False)
    x = tl.ones(4000, 64)
    program, _ = program_of(model.forward, x)
    (stage,) = [stage for stage in program.plan.stages if stage.threaded and len(stage.steps) > 4]
    assert stage.parts > 2 and program.arena_size < x.numel() * 4


def test_groups_of_a_few_channels_fill_whole_vectors():
    model = nn.Sequential(nn.Conv2d(2, 32, 1), nn.GroupNorm(8, 32), nn.Upsample(scale_factor=2))
    step = training_step(model, tl.optim.SGD(model.parameters(), 0.1))
    _, kernels = program_of(step, tl.randn(3, 2, 20, 20))
    rows = [x.shape[-1] for x in kernels if x.kind == "loop" and math.prod(x.shape) >= 38400]
    assert rows and min(rows) >= 32


def test_threads_do_not_share_out_the_channels_of_a_large_image():
    model = nn.Sequential(nn.Conv2d(1, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2))
    step = training_step(model, tl.optim.SGD(model.parameters(), 0.1))
    program, _ = program_of(step, tl.randn(16, 1, 26, 26))
    steps = [step for stage in program.plan.stages for step in stage.steps]
    large = [x for x in steps if math.prod(x.kernel.shape) >= 16 * 24 * 24 * 16]
    assert large and all(math.prod(x.kernel.shape[x.axis :]) > 500 for x in large)


def test_writes_to_slices_do_not_copy_the_whole():
    def function(x):
        out = x * 2
        for i in range(20):
            out[i] = x[19 - i].exp()
        return out

    _, kernels = program_of(function, tl.ones(50, 9))
    assert sum(kernel.shape == (450,) for kernel in kernels) == 1


def test_empty_tensors():
    empty, weight = tl.zeros(0, 3, requires_grad=True), tl.ones(3, 2, requires_grad=True)
    optimizer = tl.optim.SGD([empty, weight], 0, momentum=0.9)

    def step(x):
        optimizer.zero_grad()
        rows = tl.cat([empty, x]) @ weight
        loss = rows.sum() + (empty.T @ empty).sum() + F.pad(empty, (0, 0, 1, 1)).sum()
        loss.backward()
        optimizer.step()
        return loss, empty * 2, x.cumprod(1)

    compiled = tl.compile(step, fullgraph=True)
    for x in [tl.ones(2, 3)] * 3 + [tl.ones(0, 3)] * 2:
        assert_same([*compiled(x), empty.grad, weight.grad], [*step(x), empty.grad, weight.grad])


def test_transformed_tiles_exist_only_a_part_at_a_time():
    """They are four times the image on the way in, and again on the way out."""
    x, w = tl.ones(3, 32, 64, 64), tl.ones(32, 32, 3, 3)
    program, kernels = program_of(lambda x, w: F.conv2d(x, w, padding=1).sum(), x, w)
    assert any(kernel.kind == "product" and kernel.shape[0] == 16 for kernel in kernels)
    assert program.arena_size < 3 * x.numel() * 4


def test_a_thread_that_joins_late_finds_some_of_a_deep_product_left():
    program, _ = program_of(lambda x, g: x.sin().T @ g.cos(), *tl.randn(2, 4096, 128))
    plans = [plan_of(program.graph, AVX2, False, 2, is_late) for is_late in (False, True)]
    usual, late = (max(plan.stages, key=lambda x: len(x.steps)).bundles for plan in plans)
    assert usual < late <= 8


def test_the_parts_of_a_deep_product_add_into_a_few_results():
    x, g = tl.randn(6001 * 4, 40), tl.randn(6001 * 4, 48)
    program, _ = program_of(lambda x, g: x.sin().T @ g.cos(), x, g)
    assert any(1 < stage.bundles < stage.parts for stage in program.plan.stages)
    assert_same(tl.tensor(program.run([x.numpy(), g.numpy()])[0][0]), x.sin().T @ g.cos())


def test_a_weights_gradient_is_not_added_up_an_image_at_a_time():
    def make():
        layers = [nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU()]
        model = nn.Sequential(*layers, nn.MaxPool2d(2), nn.Flatten(), nn.Linear(32 * 49, 10))
        return model, training_step(model, tl.optim.SGD(model.parameters(), 0.1))

    with planned_for(AVX2):
        step = assert_trains_alike(make, [(x,) for x in tl.randn(3, 64, 1, 28, 28)])
        stages = step._entries[0].replay.program.plan.stages
    [stage] = [x for x in stages if any(y.kernel.shape == (10, 64, 1568) for y in x.steps)]
    assert stage.parts <= 8 and max(x.parts for x in stages) >= 32


def test_a_product_fetches_what_the_update_after_it_reads():
    model = nn.Linear(600, 500, bias=False)
    step = training_step(model, tl.optim.SGD(model.parameters(), 0.1, momentum=0.9))
    plan = program_of(step, tl.ones(64, 600))[0].plan
    lists = [x for stage in plan.stages for x in wanted(stage, plan.layout, AVX2).values()]
    states = [x for bands in lists for x in bands if x.buffer.is_state and not x.ahead]
    assert {(band.buffer.size, *band.step.kernel.labels) for band in states} == {
        (600 * 500, "optimizer_step")
    }


def test_many_readers_of_many_pieces_do_not_each_wait_for_each():
    def function(x):
        rows, h = [], x[0]
        for row in x:
            rows.append(h := (h * row).sum() * row.tanh())
        whole = tl.stack(rows)
        return tl.stack([(row - row.max()).sum() for row in whole])

    x = tl.rand(100, 40) / 10
    program, _ = program_of(function, x)
    kernels = [step.kernel for stage in program.plan.stages for step in stage.steps]
    assert sum(map(len, dependencies(kernels, program.plan.failed))) < 3 * len(kernels)
    assert_same(tl.compile(function, fullgraph=True)(x), function(x))
