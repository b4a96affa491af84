"""The work itself, with no Beam and no TensorFlow. Nothing here is public."""

VERSION = "0.1.0"
