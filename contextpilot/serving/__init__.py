"""Policies outside training: on a server that the user names, or one that the run starts for itself."""
