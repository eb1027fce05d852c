"""Caption metrics and bootstrap intervals: text in, numbers out."""
