"""COCO's annotations."""
