"""Trains a tokenizer on a version's text."""

from tokenloom.vocabulary.training import Compression, TrainedTokenizer, train_tokenizer

__all__ = ["Compression", "TrainedTokenizer", "train_tokenizer"]
