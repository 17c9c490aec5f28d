"""Runs a step eagerly once, and writes down what it did.

externals  the tensors from outside the step
hosts      the Python that a replay runs afresh: draws, rates and schedules
tensors    a tape that also sees what the step does to tensors
"""
