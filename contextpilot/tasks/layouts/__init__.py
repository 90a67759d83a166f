"""Task layouts: which fields of a row hold the question, the answer and the document. `table.py` lists them."""
