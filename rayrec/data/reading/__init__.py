"""From files as people have them to typed events. Nothing here needs Ray."""
