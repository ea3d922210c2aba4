"""A chat model with a template."""
