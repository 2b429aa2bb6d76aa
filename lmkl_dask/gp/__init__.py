"""The localized Gaussian process: weights, objectives, plan, solvers, posterior."""
