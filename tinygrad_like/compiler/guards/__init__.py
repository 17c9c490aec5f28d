"""Finds the Python state that a step depends on, and writes a function that checks it.

    def step(x):                              the cell of `model` holds the same object
        return model.head(x) * cfg["scale"]   model.head is the same object
                                              v1 = model.head.weight;  a tensor of the same shape
                                              v2 = globals["cfg"];  v2["scale"] == 0.5

A step is replayed only if all that it did is of one of two kinds. Python code was reached through
checked slots, and each of its lines was read before it ran. Compiled code is on a list, and all
that it could have read of its arguments is checked. Anything else is refused.

safe        the lists: whatever is not on them is refused
kinds       tells apart the kinds of values, classes and code
bytecode    a line of code -> the names, attributes and items that it reads
tracer      sees each call and each line, just before it runs
lines       follows what the line reads, in its frame
slots       a value that was read -> a shallow check
attributes  an object and a name -> the slots that Python would look in
callables   code that runs -> the function that it belongs to, and that function's slots
reflection  attributes whose owner or name is not known in advance
uses        a value that was used -> checks of what is inside it
script      checks -> a Python function
tensors     the checks of the tensors, which also collect their arrays
"""
