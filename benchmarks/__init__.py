"""Speed comparisons with peers. They are not installed with the package."""
