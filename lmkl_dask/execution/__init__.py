"""Schedulers, threads and progress."""
