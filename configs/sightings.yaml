input: ../demo/birds.csv
steps:
  - filter: quality >= 0.2
  - split: {fractions: {train: 0.9, validation: 0.1}, stratify: species}
  - resample: {key: species, balance: {temperature: 2}}
output: ../demo/sightings
