"""Cached features, TFRecords and packed batches."""
