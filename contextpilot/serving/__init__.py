"""The policy of a run outside training: a server that is already there, or a model that the run serves itself."""
