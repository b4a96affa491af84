input: input
split: {folds: 3, holdout: 1, group: patient, stratify: label}
resample:
  key: label
  weight: {table: weights.csv, default: 1}
output: {path: stored/weighted, compression: gzip, shard_size: 6kB, shuffle: true, samples: false}
