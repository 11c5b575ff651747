"""Saved conversations and results."""
