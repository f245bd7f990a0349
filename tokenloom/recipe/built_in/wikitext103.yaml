# 80M tokens of WikiText-103, one document for each article.
name: wikitext103
tokenizer: gpt2
order: concat
sources:
  - name: wikitext
    path: hf://datasets/Salesforce/wikitext
    config: wikitext-103-raw-v1
    document_start: ' ?= [^=].* = *$'  # rows are lines; a section, with two = signs, starts no article
    tokens: 80M
