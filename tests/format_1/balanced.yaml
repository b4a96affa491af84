input: input
filter: score < 0.9
dedupe: name
split: {fractions: {train: 0.75, validation: 0.25}, stratify: label}
resample: {key: [label, score < 0.5], balance: equal}
output: {path: stored/balanced, shards: 2, samples: false}
seed: 7
