"""Errors, safe files, images and progress."""
