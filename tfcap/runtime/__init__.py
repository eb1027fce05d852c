"""Devices, workers, precision and memory."""
