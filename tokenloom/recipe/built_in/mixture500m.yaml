# 510M tokens of web text, synthetic textbooks, Wikipedia and PDFs; c4 tops it up.
name: mixture500m
tokenizer: gpt2
order: concat
sources:
  - name: fineweb-edu-dedup
    path: hf://datasets/HuggingFaceTB/cosmopedia-v2
    config: fineweb-edu-dedup
    tokens: 200M
    fallback: smollm-fineweb-edu
    fallback_below: 100M
    on_short: keep
    on_error: skip
  - name: cosmopedia-v2
    path: hf://datasets/HuggingFaceTB/smollm-corpus
    config: cosmopedia-v2
    tokens: 100M
    on_short: keep
    on_error: skip
  - name: openwebtext
    path: hf://datasets/Skylion007/openwebtext
    tokens: 100M
    on_short: keep
    on_error: skip
  - name: wikitext
    path: hf://datasets/Salesforce/wikitext
    config: wikitext-103-raw-v1
    document_start: ' ?= [^=].* = *$'  # rows are lines; a section, with two = signs, starts no article
    tokens: 80M
    on_short: keep
    on_error: skip
  - name: finepdfs
    path: hf://datasets/HuggingFaceFW/finepdfs
    config: eng_Latn
    tokens: 30M  # too few to set off the top-up, so the build fails without them
    on_short: keep
reserves:
  - name: smollm-fineweb-edu
    path: hf://datasets/HuggingFaceTB/smollm-corpus
    config: fineweb-edu-dedup
    on_short: keep
    on_error: skip
  - name: c4
    path: hf://datasets/allenai/c4
    config: en
top_up: {source: c4, below: 450M, to: 510M}
