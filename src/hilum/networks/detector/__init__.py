"""An anchor-free box detector in the YOLOv8 layout, with global attention, and its loss."""
