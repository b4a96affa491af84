# The people in removed.csv have asked to be forgotten. They go first, so that no later step learns from them.
input: data/reviews.jsonl
steps:
  - exclude: {key: email, table: data/removed.csv, key_column: email}
  - dedupe: text
  - split: {fractions: {train: 0.9, test: 0.1}, hash: email}
  - columns: {drop: [email]}
output: {path: rebuilt/removal, format: jsonl}
