"""All that is particular to a benchmark."""
