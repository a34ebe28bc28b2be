"""GGUF language models."""
