"""One SavedModel from image bytes to caption text."""
