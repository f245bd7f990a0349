"""From a split's tokens to their documents' places and texts. The loader and lineage both explain through it."""
