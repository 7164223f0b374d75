"""From a log's rows to events."""
