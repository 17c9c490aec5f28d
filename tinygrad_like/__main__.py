"""`python -m tinygrad_like script.py ARGS` runs a PyTorch script on this library."""

from .standin.runner import main

main()
