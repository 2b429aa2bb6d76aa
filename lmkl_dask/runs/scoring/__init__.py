"""How a model did on each labelled sample, and the scores that follow: a file for each task."""
