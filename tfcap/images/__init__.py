"""Converts any image format to bytes that the graph decodes."""
