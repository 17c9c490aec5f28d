"""What lets an unchanged PyTorch script run here: `python -m tinygrad_like script.py`."""
