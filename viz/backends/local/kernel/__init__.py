"""Compiled float32 arithmetic on weights as a checkpoint stores them. `program.py` is the way in."""
