# A medical image competition: the labels come in a CSV, the images are large, and positives are rare.
input: data/melanoma
join:
  table: data/melanoma.csv
  key: image_name
  columns: [target, patient_id]
split:
  folds: 5
  holdout: 0
  group: patient_id  # no patient is in both train and validation
  stratify: target
resample:
  key: target
  weight: {values: {1: 4}, default: 1}
images:
  image: {resize: [256, 256], format: jpeg, quality: 90}
output: rebuilt/melanoma
