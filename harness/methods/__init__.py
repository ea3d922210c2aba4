"""The prompting methods. Each is only a different set of requests."""
