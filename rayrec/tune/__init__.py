"""The search: spaces, trials, the run folder and its report."""
