"""One resumable runner over the episode loop, with the filter and the evaluation as two ways to sum it up."""
