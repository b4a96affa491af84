# Repeat each photo as often as your own function of its name says. The copies are scattered.
input: data/whales
resample:
  key: image_name
  weight: {python: whale_weights.py:repeat_count}
output: rebuilt/whales
