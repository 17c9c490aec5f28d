"""Gradients through broadcasting, reductions, indices, products and windows."""

import numpy as np

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tinygrad_like import nn

from .helpers import check, grad_of, leaf


class TestBroadcasting:
    """A broadcast operand's gradient is summed back to that operand's own shape."""

    def test_leading_and_size_one_dims(self):
        column, row = leaf([[1.0], [2.0], [3.0]]), leaf([10.0, 20.0, 30.0])
        (column * row + row).sum().backward()
        check(column.grad, [[60], [60], [60]])
        check(row.grad, [9, 9, 9])

    def test_single_element_operands(self):
        m = tl.tensor([[1.0, 2.0], [3.0, 4.0]])
        check(grad_of(lambda x: x * m, 5.0), 10)
        check(grad_of(lambda x: m - x, [5.0]), [-4])
        check(grad_of(lambda x: m * x, [[[5.0]]]), [[[10]]])


class TestReductions:
    """A reduction's gradient is spread along the dims that were reduced, however named."""

    def test_negative_dim_and_keepdim_on_a_square(self):
        square, scale = [[1.0, 2.0], [3.0, 4.0]], tl.tensor([1.0, 10.0])
        check(grad_of(lambda x: x.sum(dim=-1) * scale, square), [[1, 1], [10, 10]])
        check(grad_of(lambda x: x.sum(dim=-2) * scale, square), [[1, 10], [1, 10]])
        check(grad_of(lambda x: x.sum(dim=-2, keepdim=True) * scale, square), [[1, 10], [1, 10]])

    def test_mean_over_a_tuple_of_dims(self):
        x = tl.ones(2, 3, 3, requires_grad=True)
        x.mean(dim=(0, -1)).backward(tl.tensor([6.0, 12.0, 18.0]))
        check(x.grad, [[[1, 1, 1], [2, 2, 2], [3, 3, 3]]] * 2)


class TestRepeatedIndices:
    """An element read several times gets gradient from every read."""

    def test_index_list_and_tensor(self):
        scale = tl.tensor([1.0, 2.0, 4.0, 8.0])
        for index in ([0, 2, 0, 0], tl.tensor([0, 2, 0, 0])):
            x = leaf([1.0, 2.0, 3.0])
            (x[index] * scale).sum().backward()
            check(x.grad, [13, 0, 2])

    def test_embedding(self):
        table = nn.Embedding(4, 2)
        (table(tl.tensor([[1, 1, 3], [1, 0, 3]])) * tl.tensor([1.0, 10.0])).sum().backward()
        check(table.weight.grad, [[1, 10], [3, 30], [0, 0], [2, 20]])


class TestAssignmentWithRepeatedIndex:
    """Of several writes to one place, only the one that survived gets gradient."""

    def test_vector(self):
        values, y = leaf([1.0, 2.0, 3.0]), tl.zeros(3)
        y[tl.tensor([0, 2, 0])] = values
        y.backward(tl.tensor([10.0, 20.0, 30.0]))
        check(values.grad, {1.0: [10, 30, 0], 3.0: [0, 30, 10]}[y[0].item()])


class TestMatmul:
    """Vectors and broadcast batches get gradients of the right shape and orientation."""

    def test_vector_on_each_side(self):
        u, m, v = leaf([1.0, 2.0]), leaf([[1.0, 2.0], [3.0, 4.0]]), leaf([5.0, 7.0])
        for product in (u @ (m @ v), (u @ m) @ v):
            u.grad = m.grad = v.grad = None
            product.backward()
            check(product, 105)
            check(u.grad, [19, 43])
            check(m.grad, [[5, 7], [10, 14]])
            check(v.grad, [7, 10])

    def test_one_matrix_for_a_whole_batch(self):
        batch = leaf([[[1.0, 2.0]], [[3.0, 4.0]], [[5.0, 6.0]]])
        m = leaf([[1.0, 2.0], [3.0, 4.0]])
        (batch @ m * tl.tensor([1.0, 10.0])).sum().backward()
        check(batch.grad, [[[21, 43]]] * 3)
        check(m.grad, [[9, 90], [12, 120]])


class TestEmptyAndScalar:
    """Tensors with no elements or no dims go through backward like any other."""

    def test_empty_batch_and_empty_selection(self):
        layer = nn.Linear(3, 2)
        loss = layer(tl.zeros(0, 3)).sum()
        loss.backward()
        check(loss, 0)
        check(layer.weight.grad, np.zeros((2, 3)))
        check(layer.bias.grad, [0, 0])
        check(grad_of(lambda x: x[x > 9], [1.0, 2.0]), [0, 0])

    def test_zero_dim_leaf(self):
        x = leaf(3.0)
        x.sum().backward()
        (x * x).mean().backward()
        x.reshape(1, 1).sum().backward()
        check(x.grad, 8)


class TestConvAndPool:
    """Overlapping windows add up; padding and skipped pixels get nothing."""

    def test_conv_with_stride_and_padding(self):
        x = tl.ones(1, 1, 4, 4, requires_grad=True)
        w = leaf([[[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0], [7.0, 8.0, 9.0]]]])
        y = F.conv2d(x, w, stride=2, padding=1)
        y.sum().backward()
        check(y, [[[[28, 39], [33, 45]]]])
        check(w.grad, [[[[1, 2, 2], [2, 4, 4], [2, 4, 4]]]])
        check(x.grad, [[[[5, 10, 5, 6], [10, 20, 10, 12], [5, 10, 5, 6], [8, 16, 8, 9]]]])

    def test_pools_with_overlapping_windows(self):
        image = [[[[-9.0, -1.0, -8.0], [-7.0, -6.0, -5.0]]]]
        check(grad_of(lambda x: F.avg_pool2d(x, 2, stride=1), image), [[[[0.25, 0.5, 0.25]] * 2]])
        x = leaf(image)
        y = F.max_pool2d(x, 3, stride=1, padding=1)
        y.sum().backward()
        check(y, -np.ones((1, 1, 2, 3)))  # the padding must not win
        check(x.grad, [[[[0, 6, 0], [0, 0, 0]]]])
