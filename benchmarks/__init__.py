"""Measurements. Nothing in the product imports them."""
