"""Names for what is left out on purpose: GPUs and other precisions.

Scripts mention these on branches that a CPU run never takes. So they import, answer questions
truthfully, and raise when they are really used.
"""
