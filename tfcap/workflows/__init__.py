"""One function per user task. The command line and the Python API both call these."""
