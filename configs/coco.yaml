# COCO's own folders, or a zip from Roboflow, as TFRecords for the Object Detection API.
# For VOC and YOLO leave out `prune`, since only COCO marks crowds.
input: data/coco
prune:
  features: image/object/*
  keep: "`image/object/is_crowd` == 0"
resample:
  key: image/object/class/label
  balance: {repeat_factor: 0.1}  # labels in under a tenth of the images are boosted
images:
  image/encoded: {max_side: 1024}
output: rebuilt/coco
