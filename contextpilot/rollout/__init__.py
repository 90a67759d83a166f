"""Episodes, the tree of a query, and branching, segments and credit as pure functions of it."""
