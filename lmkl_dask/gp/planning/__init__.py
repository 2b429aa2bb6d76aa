"""Plans a fit. `planner.py` makes the choices, from estimates of memory and time."""
