"""Format numbers, commits and locks."""
