"""The scikit-learn estimators: input, labels, fitted attributes and prediction."""
