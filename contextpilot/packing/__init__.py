"""Log-probs of rows that share prefixes, with each prefix computed once. It needs torch and transformers alone."""
