"""The slate log's schema and its readers."""
