# A CSV with a row for each box, and a folder of images, as records for the Object Detection API.
input: data/boxes.csv  # filename, class, xmin, ymin, xmax, ymax
steps:
  - derive: {image: {file: filename, folder: data/photos}}
  - derive:
      image/width: width(image)
      image/height: height(image)
      image/object/bbox/xmin: xmin / width(image)
      image/object/bbox/xmax: xmax / width(image)
      image/object/bbox/ymin: ymin / height(image)
      image/object/bbox/ymax: ymax / height(image)
      image/object/class/label: {of: class, values: {cat: 1, dog: 2}}
  - columns: {drop: [image, xmin, xmax, ymin, ymax], rename: {class: image/object/class/text}}
  - group:  # without the pixels, which each box would repeat
      by: filename
      first: [image/width, image/height]
      fill: {image/object/*: []}  # for the row of an image that has no box
  - derive: {image/encoded: {file: filename, folder: data/photos}}
  - split: {fractions: {train: 0.8, validation: 0.2}}
columns: {rename: {filename: image/filename}}
schema:
  features:
    image/object/class/label: {names: [background, cat, dog]}
output: rebuilt/boxes
