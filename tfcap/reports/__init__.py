"""HTML pages and figures. Each page is one file, and needs no network."""
