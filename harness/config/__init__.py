"""harness.toml and the settings of a run, each declared once."""
