# Keep part of the records, in shards that differ by at most one record.
input: data/out*.tfexamples
filter: filter_on_this < 0.5
output:
  path: rebuilt/filtered
  shards: 10
