# A CSV with a row for each box, and a folder of images, as records for the Object Detection API.
input: data/boxes.csv  # filename, class, xmin, ymin, xmax, ymax
steps:
  - derive: {label: {of: class, values: {cat: 1, dog: 2}}}
  - group: {by: filename, fill: {'*': []}}  # `fill` is for the row of an image that has no box
  - derive: {image/encoded: {file: filename, folder: data/photos}}
  - images: {image/encoded: {orientation: upright}}  # turns a phone's photos as labelling tools show them
  - derive:
      image/width: width(`image/encoded`)
      image/height: height(`image/encoded`)
      image/object/bbox/xmin: '[x / `image/width` for x in xmin]'
      image/object/bbox/xmax: '[x / `image/width` for x in xmax]'
      image/object/bbox/ymin: '[y / `image/height` for y in ymin]'
      image/object/bbox/ymax: '[y / `image/height` for y in ymax]'
  - split: {fractions: {train: 0.8, validation: 0.2}}
columns:
  drop: [xmin, xmax, ymin, ymax]
  rename: {filename: image/filename, class: image/object/class/text, label: image/object/class/label}
schema:
  features:
    label: {names: [background, cat, dog]}
output: rebuilt/boxes
