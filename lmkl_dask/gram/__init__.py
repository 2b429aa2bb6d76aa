"""The Gram tensor and its store."""
