"""Readers of other tools' results. Each serves both a file and a command's output."""
