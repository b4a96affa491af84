# `make demo` generates the sample and runs this.
input: ../demo/birds

filter: quality >= 0.2

split:
  fractions: {train: 0.9, validation: 0.1}
  stratify: species

resample:  # only train; validation keeps its real mix
  key: species
  balance: equal
  max_copies: 15

output:
  path: ../demo/rebuilt
  shards: 4
