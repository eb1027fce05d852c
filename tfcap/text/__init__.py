"""Normalization, tokenization and the vocabulary."""
