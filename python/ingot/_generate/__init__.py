"""Generates text with a package that was built from a transformers checkpoint. The loop itself is native."""
