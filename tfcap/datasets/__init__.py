"""Reads caption files and images into one table of examples, with groups and splits."""
