# Recordings in a folder for each speaker, split 80/10/10 by hours, with no speaker in two splits.
input: data/recordings
steps:
  - split:
      fractions: {train: 0.8, validation: 0.1, test: 0.1}
      group: label  # the folder
      measure: duration(audio)
columns: {rename: {label: speaker}}
output: {path: rebuilt/speakers, format: parquet}
