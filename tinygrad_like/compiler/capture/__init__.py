"""Runs a step eagerly once, and writes down what it did.

tape       primitives -> a graph
tensors    which tensors came from outside, and what the step did to them
"""
