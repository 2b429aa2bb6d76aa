"""One reader for each older format of a model."""
