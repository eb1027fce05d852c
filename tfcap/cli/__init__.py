"""One module per command: it defines flags, calls one workflow, and prints the result.

Each has `define_flags(flags)` and `main(flags)`. It imports its workflow only in `main`, so that
`--help` and a mistyped flag are answered immediately.
"""
