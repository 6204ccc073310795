"""The methods other than SMO."""
