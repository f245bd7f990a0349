# Cleaning pages and choosing documents, on text that is on every machine. Then try: tokenloom dropped clean-demo
name: clean-demo
tokenizer: gpt2
holdout: {fraction: 0.03}
dedupe: true
near_dedupe: true
decontaminate:  # a stand-in for a benchmark: each paragraph of this module is an item
  - {name: licence, path: python://unittest/__init__.py, format: text, split_on: blank_line}
sources:
  - name: pages
    path: built-in://pages  # a few HTML files that come with Tokenloom
    edit: [web_lines, repeated_lines, emails, ips]
    language: en
    quality: [gopher, repetition]
  - name: help
    path: python://pydoc_data/topics.py
    format: pydoc
    where: length(text) < 50000
    quality: [gopher, repetition]
  - name: library
    path: [python://*.py, python://encodings/*.py, python://unittest/*.py]  # many codecs are near-copies
    format: text
    sample: 0.8
    quality: ["words >= 100", "duplicate_line_characters <= 0.3"]
    take: random
    tokens: 500k
