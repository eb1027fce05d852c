"""The ids of the special tokens, which every vocabulary begins with."""

PADDING, START, END, UNKNOWN, FIRST_WORD = range(5)
