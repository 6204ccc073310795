"""Cross-validated search over C, gamma and epsilon."""
