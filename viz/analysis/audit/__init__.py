"""Finds under-trained tokens, by the method of Land and Bartolo, “Fishing for Magikarp” (2024)."""
