"""From typed events to session shards, on Ray Data."""
