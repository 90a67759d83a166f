"""The verl plugin: the only package that imports verl."""
