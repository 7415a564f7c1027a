"""A table → what it means, as a checked dataset and its encoding."""
