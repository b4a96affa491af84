"""What COCO, VOC and YOLO share: a record is an image with its objects, named as in the Object Detection API."""
