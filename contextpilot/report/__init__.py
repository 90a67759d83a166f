"""`contextpilot view`: a run, a results folder or one tree as one HTML file that works offline."""
