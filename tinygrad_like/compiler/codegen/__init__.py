"""From kernels to LLVM's intermediate representation, as text, and from there to machine code.

builder      writes one function: instructions, loops, variables and vectors
operations   an elementwise operation on vectors
functions    exp, log, tanh and their kin, as polynomials
rarer        pow, atan and others of the C library, made from those
memory       how a kernel is called, and reaches its buffers
kernels      a kernel of any kind -> functions, and the numbers that they are told
forms        what the code of a `Loop` depends on
loops        a `Loop`
transposing  a `Loop` that only copies, across the grain
products     a `Product`: the loops over its blocks
strips       a `Product`: the sums of one block
scans        a `Scan`
recurrence   a `Recurrence`
jit          text -> object code -> executable memory
"""
