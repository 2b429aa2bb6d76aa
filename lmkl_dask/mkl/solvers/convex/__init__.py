"""Four ways to minimise the SVM objective over kernel weights on the simplex."""
