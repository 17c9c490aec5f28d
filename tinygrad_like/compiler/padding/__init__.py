"""One program for graphs that differ in some sizes, such as batches of different lengths.

Each size that changes is rounded up to one of a few, and the places that this adds are kept out of
every sum. Graphs that round alike are then equal, and share their machine code.

axes     which axes change, and where along each the added places lie
layouts  those places, as arrays
extras   the inputs that tell those places apart
builder  the masks and other parts that the next two use
sliding  convolution and pooling on padded arrays
rewrite  the graph on padded arrays
program  pads what goes in, and crops what comes out
"""
