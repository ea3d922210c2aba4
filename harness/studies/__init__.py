"""Questions about several runs, a dataset or a model."""
