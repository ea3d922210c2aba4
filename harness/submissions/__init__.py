"""The shared tasks' own file formats: reading, scoring and writing them."""
