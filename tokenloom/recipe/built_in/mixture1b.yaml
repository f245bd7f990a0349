# 1,350M tokens to follow mixture500m: no document that any version of it trained on.
name: mixture1b
tokenizer: gpt2
order: concat
fresh_from: ['mixture500m@*']  # the skips alone would not pass all that it used
sources:
  - name: fineweb-edu
    path: hf://datasets/HuggingFaceFW/fineweb-edu
    config: sample-10BT
    tokens: 700M
    skip_docs: 800_000
    fallback: smollm-fineweb-edu
    fallback_below: 400M
  - name: cosmopedia-v2
    path: hf://datasets/HuggingFaceTB/smollm-corpus
    config: cosmopedia-v2
    tokens: 250M
    skip_docs: 150_000
  - name: c4
    path: hf://datasets/allenai/c4
    config: en
    tokens: 250M
  - name: openwebtext
    path: hf://datasets/Skylion007/openwebtext
    tokens: 150M
    skip_docs: 50_000
reserves:
  - name: smollm-fineweb-edu
    path: hf://datasets/HuggingFaceTB/smollm-corpus
    config: fineweb-edu-dedup
    skip_docs: 500_000
