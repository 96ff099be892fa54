"""What an application serves and how well, from its store alone. This needs no Ray."""
