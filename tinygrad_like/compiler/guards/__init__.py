"""Finds the Python state that a step depends on, and writes a function that checks it.

    def step(x):                              v1 = the cell of `model`;  v1 is the same object
        return model.head(x) * cfg["scale"]   v2 = v1.head;  v2 is the same object
                                              v3 = v2.weight;  a tensor of the same shape, ...
                                              v4 = globals["cfg"];  v5 = v4["scale"];  v5 == 0.5

bytecode   a line of code -> the names, attributes and items that it reads
tracer     follows those, just before the line runs
slots      a value that was read -> a shallow check
attributes an object and a name -> the slots that Python would look in
uses       a value that was used -> checks of what is inside it
purity     which functions and objects can be trusted to give the same again
script     checks -> a Python function
tensors    the checks of the tensors, which also collect their arrays
"""
