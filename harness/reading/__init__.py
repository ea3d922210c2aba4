"""From a model's reply to a label and probabilities."""
