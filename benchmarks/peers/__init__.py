"""Efficient implementations of the same tasks in other libraries."""
