"""Missing and failed views: which views of a sample are sound, and the prediction from those."""
