"""Learning from unlabelled samples, the *pool*."""
