"""The papers' baselines, on the same layers and training recipe as the five."""
