"""Runs a step eagerly once, and writes down what it did.

tape       primitives -> a graph
externals  the tensors from outside the step
tensors    a tape that also sees what the step does to tensors
"""
