"""Finds training samples that are labelled wrongly, foreign, or copies of others."""
