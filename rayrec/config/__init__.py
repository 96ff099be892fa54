"""Typed, frozen settings, and their composition from presets and `key=value` arguments."""
