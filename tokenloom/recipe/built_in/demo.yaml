# Python's own library sources and help topics: real text that is on every machine.
name: demo
tokenizer: gpt2
holdout: {fraction: 0.03}
sources:
  - name: library
    path:  # python:// is the standard library's folder
      - python://*.py
      - python://asyncio/*.py
      - python://email/*.py
      - python://http/*.py
      - python://importlib/*.py
      - python://json/*.py
      - python://logging/*.py
      - python://multiprocessing/*.py
      - python://unittest/*.py
      - python://urllib/*.py
    format: text
  - name: help
    path: python://pydoc_data/topics.py
    format: pydoc
