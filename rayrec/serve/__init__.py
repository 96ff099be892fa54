"""Bundles behind HTTP, on Ray Serve."""
