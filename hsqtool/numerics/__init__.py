"""Numerical pieces that several stages share."""
