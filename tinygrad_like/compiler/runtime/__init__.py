"""Runs a planned graph: one native call goes through a table of all its kernels.

program     a graph, ready to be run on arrays
background  a run that goes on in the workers, and the wait for it
redo        NumPy's part, after a check has failed
image       a plan -> all that running it takes, as plain data
saved       images in the cache on disk
libraries   the machine code that a process has
jobs        other threads, which help to compile
table       stages -> the numbers that the driver reads
driver      the native loop over a table, and the loop of a worker thread
stepper     machine code that takes steps on Python's objects, for deferral's shortcuts
steps       writes its tables
words       what the IR of the driver and the stepper is written in
builtin     makes a function of Python out of either
threads     starts the workers, and says how many there are
kept        values that stay in a block until somebody asks for them
writing     inputs that a program writes to in place
blocks      memory that is used again from call to call
"""
