# WikiText-2's training text, one document for each article.
name: wikitext2
tokenizer: gpt2
order: concat
sources:
  - name: wikitext
    path: https://raw.githubusercontent.com/pytorch/examples/main/word_language_model/data/wikitext-2/train.txt
    document_start: ' ?= [^=].* = *$'  # a section, with two = signs, starts no article
