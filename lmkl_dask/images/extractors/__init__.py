"""Each extractor turns one image into the rows of one or more views."""
