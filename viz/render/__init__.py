"""Views of a trace. Nothing here runs a model."""
