"""Learns the kernel's weights, and predicts samples that were held out."""
