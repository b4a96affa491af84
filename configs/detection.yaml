# Long-tailed detection labels: an image is repeated by how rare its rarest label is.
input: data/detection
resample:
  key: image/object/class/label
  balance: {repeat_factor: 0.1}  # labels in under a tenth of the images are boosted
output: rebuilt/detection
