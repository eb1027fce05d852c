"""Blind rating of generated and human captions: the page, its key, and the summary."""
