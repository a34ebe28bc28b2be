"""TOML files, read into frozen and validated records."""
