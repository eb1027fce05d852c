"""The run directory, its schema and migrations, and its lineage."""
