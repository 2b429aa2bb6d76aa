"""Relevance vector machines: sparsity from a learned prior precision per coefficient."""
