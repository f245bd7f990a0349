# 255M tokens of educational web text, synthetic textbooks and Wikipedia; OpenWebText tops it up.
name: mixture250m
tokenizer: gpt2
order: concat
sources:
  - name: fineweb-edu
    path: hf://datasets/HuggingFaceFW/fineweb-edu
    config: sample-10BT
    tokens: 110M
    on_short: keep
    on_error: skip
  - name: cosmopedia
    path: hf://datasets/HuggingFaceTB/cosmopedia
    config: [openstax, stanford, wikihow, stories, khanacademy]  # each in turn, until the budget is met
    tokens: 65M
    on_short: keep
    on_error: skip
  - name: wikitext
    path: hf://datasets/Salesforce/wikitext
    config: wikitext-103-raw-v1
    document_start: ' ?= [^=].* = *$'  # rows are lines; a section, with two = signs, starts no article
    tokens: 80M
    on_short: keep
    on_error: skip
reserves:
  - name: openwebtext
    path: hf://datasets/Skylion007/openwebtext
top_up: {source: openwebtext, below: 200M, to: 255M}
