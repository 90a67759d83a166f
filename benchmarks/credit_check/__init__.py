"""How close each branching strategy and credit rule comes to the true policy gradient. See docs/credit.md."""
