"""Recipes: the model, its files and overrides, its schema, and the built-in ones."""
