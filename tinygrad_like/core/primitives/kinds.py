"""The usual ways to declare a primitive: a kind, with the batching and cost that go with it."""

from functools import partial

from ..batching import along_axes, broadcasting
from ..primitive import Kind, Primitive

elementwise = partial(Primitive, kind=Kind.ELEMENTWISE, batching=broadcasting)
reduction = partial(Primitive, kind=Kind.REDUCTION, batching=along_axes)
view = partial(Primitive, kind=Kind.VIEW, batching=along_axes, cost=0)
move = partial(Primitive, kind=Kind.MOVE)
product = partial(Primitive, kind=Kind.PRODUCT)
