"""Names for what is left out on purpose: GPUs, other precisions and distributed training.

Scripts mention these on branches that a CPU run never takes. So they import, answer questions
truthfully, and raise when they are really used.
"""
