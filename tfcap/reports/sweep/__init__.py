"""The figures and the Markdown table that compare the rows of a sweep."""
