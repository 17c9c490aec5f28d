"""A readable autograd library, spelled like PyTorch, with a compiler for CPUs."""
