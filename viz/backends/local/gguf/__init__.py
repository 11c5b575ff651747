"""GGUF files, which transformers unpacks into ordinary weights."""
