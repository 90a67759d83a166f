"""Generated tasks, for the quickstart and the tests."""
