# One large TFRecord file of JPEGs and reports, as a Hugging Face dataset. The same as:
#   tfrebuild convert data/xrays.tfrecord --to rebuilt/xrays --format parquet --set output.samples=false
input: data/xrays.tfrecord
output:
  path: rebuilt/xrays
  format: parquet
  shuffle: false
  samples: false  # no patient's data in report.html
