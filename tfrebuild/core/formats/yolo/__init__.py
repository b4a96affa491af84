"""YOLO's labels."""
