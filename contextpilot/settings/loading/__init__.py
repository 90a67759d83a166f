"""Composes the settings: command line, environment, `.env`, recipe, default."""
