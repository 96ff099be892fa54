"""Losses, optimisers and the training loop. Nothing here knows about Ray or the search."""
