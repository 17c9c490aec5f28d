"""Repeats a captured step: runs its program, and turns the arrays into tensors and effects.

entry      one way through a step, with its guards: what a compiled function keeps
checker    runs those guards
effects    what a step leaves behind: its result, gradients, and changes to tensors
outputs    how to make the tensors that the step returns, or leaves in `.grad`
returned   how to rebuild the tuples, dicts and objects around them
"""
