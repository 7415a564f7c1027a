"""The table of algorithms, and what one run does."""
