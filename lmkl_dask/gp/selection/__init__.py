"""Chooses, before learning, each view's scaling, columns and kernel shape."""
