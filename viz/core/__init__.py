"""The record and the logic that needs no model, no torch and no I/O."""
