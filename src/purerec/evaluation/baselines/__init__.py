"""What a shop would otherwise do, tuned on validation."""
