"""Image bytes to pixels, and pixels to features through a pretrained network."""
