"""The learned kernel: its mixture of layers, the gates, the clusters, and where it runs."""
