# Robot episodes (RLDS) as overlapping windows. The split comes first, so no episode is on both sides.
input: {files: data/bridge, splits: merge}
steps:
  - split: {fractions: {train: 0.8, validation: 0.2}, group: [episode_metadata/file_path, episode_metadata/episode_id]}
  - window: {features: steps/*, size: 4, stride: 2, index: window}
output: {path: rebuilt/episodes, tfds: windows}
