"""Drafts a first recipe by reading some files, for `init`. Every guess about a file is made here."""
