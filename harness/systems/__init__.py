"""Whatever labels items. Each is fitted, predicts, and is saved with its run."""
