"""Tables, votes and splits, as items."""
