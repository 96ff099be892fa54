"""The console: one page, and the questions that it asks of its replica."""
