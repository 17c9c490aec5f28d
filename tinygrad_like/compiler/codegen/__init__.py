"""From kernels to LLVM's intermediate representation, as text, and from there to machine code.

builder      writes one function: instructions, loops, variables and vectors
operations   an elementwise operation on vectors
functions    exp, log, tanh and their kin, as polynomials
loops        a `Loop`
transposing  a `Loop` that only copies, across the grain
products     a `Product`
jit          text -> machine code, kept for as long as some program uses it
"""
