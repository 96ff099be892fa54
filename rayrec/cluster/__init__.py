"""Reaching Ray, and asking it for resources."""
