"""What the extensions and differentiation build with: typed ops on numbers, layouts, and calls out of sight."""
