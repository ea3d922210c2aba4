"""Trained classifiers: MemeWeaver and the baselines of the three papers."""
