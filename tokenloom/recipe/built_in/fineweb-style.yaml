# Your own crawl, cleaned in the style of FineWeb. Give its place with --set sources.crawl.path='crawl/*.warc.gz'
# Where it departs from FineWeb:
# - resiliparse extracts, and not trafilatura, which is ten times slower. Set extract: trafilatura for that.
# - There is no list of blocked sites. Write yours as a condition in where.
# - py3langid tells the language, and not fastText with a least score of 0.65.
# - The lines are cleaned before any rule judges a page, and repeated lines go. FineWeb runs Gopher's rules first.
# - Near-copies go across all the files, and not within each crawl. They are checked against their sketches.
name: fineweb-style
tokenizer: gpt2
dedupe: true
near_dedupe: true
sources:
  - name: crawl
    path: crawl
    extract: main
    edit: [web_lines, repeated_lines, emails, ips]
    language: en
    quality: [repetition, gopher, c4, fineweb]
    keep_fields: [url]
