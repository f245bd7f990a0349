"""From texts to signals, sketches and n-grams. Pure functions of arrays: no store, and no recipe."""
