"""The objective, the compiled step, the loop around it, and checkpoints."""
