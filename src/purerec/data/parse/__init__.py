"""From cells to ids, numbers, times and labels, and from headers to roles."""
