"""From histories and filters to candidates."""
