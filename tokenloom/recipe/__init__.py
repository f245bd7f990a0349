"""Recipes: the model, its files and overrides, its schema, `init`, and the built-in ones."""
