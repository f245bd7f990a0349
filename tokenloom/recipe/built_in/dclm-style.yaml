# Your own crawl's best pages, in the style of DCLM. Set sources.crawl.path, and tokens to about a tenth of the text.
# Where it departs from DCLM's baseline:
# - The classifier learns from your examples in good.jsonl, where DCLM's learnt from OpenHermes and ELI5. For theirs, set
#   the score to {model: hf://mlfoundations/fasttext-oh-eli5/FILE, label: hq}, with the name of its .bin file.
# - It takes the best up to a budget, and not above a fixed score.
# - Gopher's rules and C4's rules for lines stand in for RefinedWeb's, and there is no list of blocked sites.
# - py3langid tells the language, and not fastText.
# - Whole near-copies go by MinHash. DCLM's Bloom filter also removes repeated paragraphs.
name: dclm-style
tokenizer: gpt2
dedupe: true
near_dedupe: true
sources:
  - name: crawl
    path: crawl
    extract: main
    edit: [web_lines, repeated_lines]
    language: en
    scores:
      good: {like: good.jsonl}
    quality: [repetition, gopher]
    tokens: 100M
    on_short: keep
    take: best
    rank_by: good
    keep_fields: [url]
