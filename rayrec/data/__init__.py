"""From a click log to flat session arrays and batches."""
