# Text from three formats, cleaned, mixed by tokens, and packed for a language model.
input:
  sources: {web: data/web, books: data/books, news: data/news}  # JSON lines, Parquet and TFRecords
steps:
  - filter:
      all:
        long_enough: len(text) >= 200
        no_filler: '"lorem ipsum" not in text.lower()'
  - dedupe: {key: text, keep: {max: _source == "books"}}
  - dedupe: {near: text, keep: {max: _source == "books"}}
  - exclude: {key: text, input: data/eval.jsonl, other_key: question, ngram: 13}
  - derive: {tokens: {tokenize: text, with: openai-community/gpt2}}
  - resample: {key: _source, balance: {target: {web: 0.5, books: 0.3, news: 0.2}}, measure: len(tokens)}
  - pack: {feature: tokens, length: 512, separator: 50256, shuffle: true}
output: {path: rebuilt/pretraining, rejects: true}
