"""Atomic writes, locks, URLs, the content-addressed cache, and protection of user-edited files."""
