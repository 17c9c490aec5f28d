"""Faults that other autograd libraries have shipped, one class for each kind of fault.

Expected values are worked out by hand or by NumPy.
"""
