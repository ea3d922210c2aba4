"""Evaluating one system, and the folder that this leaves."""
