"""Missing and failed views. `formula.py` says how a prediction allows for them."""
