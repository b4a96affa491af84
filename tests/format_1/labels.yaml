input: input
schema: {features: {frames: {as: float32}}}
split: {fractions: {train: 0.9, test: 0.1}}
resample: {key: tags, balance: {repeat_factor: 0.5}}
columns: {rename: {name: file/name}}
output: {path: stored/labels, format: parquet, shards: 1, samples: false}
seed: 1
