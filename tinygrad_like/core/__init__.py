"""The engine. Read it in this order.

node        what the graph remembers of an operation
primitive   how an operation and its derivative are declared
primitives  the declarations
batching    what the declarations share for `vmap`
backward    the loop that sends gradients through the graph
storage     memory that several tensors share
tensor      what a Tensor is made of
writes      in-place operations
gradients   `backward`, `grad` and hooks, as users call them
grad_mode   `no_grad` and its kin
modes       the switches of one thread, and the watchers that tools are built on
tape        the recorder, for `vmap` and the compiler
dtypes      element types
"""
