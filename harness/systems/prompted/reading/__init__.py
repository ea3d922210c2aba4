"""Replies to labels and probabilities."""
