"""A trained captioner or scorer: features in; text and metrics out."""
