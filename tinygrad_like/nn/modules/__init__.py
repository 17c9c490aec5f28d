"""Layers, a family to a file. They hold the weights; `nn.functional` does the arithmetic."""
