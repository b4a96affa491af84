# Five folds in which no patient appears twice, each with its share of positives.
# For another fold: tfrebuild run patient_folds.yaml --set split.holdout=1 --set output.path=rebuilt/fold1
input: data/scans
split:
  folds: 5
  holdout: 0  # this fold is validation, and the others are train
  group: patient_id
  stratify: target
resample:  # after the split, so validation holds no copy
  key: target
  balance: equal
output:
  path: rebuilt/fold0
  shards: 4
  name: "{split}{shard:02d}-{records}.tfrec"
