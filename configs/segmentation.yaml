# Segmentation: data/roads/images beside data/roads/masks, as pairs of one size.
input: data/roads
split: {fractions: {train: 0.8, validation: 0.2}}
images:
  image: {resize: [256, 256], crop: center}
output: {path: rebuilt/segmentation, format: parquet}
