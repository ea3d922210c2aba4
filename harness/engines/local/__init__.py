"""Models whose weights are in this process, or in Ray workers."""
