# A text mixture whose shares count tokens. Nothing of the evaluation set gets in, and what is dropped is kept aside.
input:
  sources: {news: data/news, web: data/web}
derive:
  source: _source
filter:
  all: {long_enough: len(tokens) > 5, clean: toxicity < 0.9}
exclude: {key: text, input: data/benchmark}
dedupe: text
resample:
  key: source
  balance: {target: {news: 0.3, web: 0.7}}
  measure: len(tokens)
output: {path: rebuilt/mixture, rejects: true}
