"""The scikit-learn faces and what they share."""
