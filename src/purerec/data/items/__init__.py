"""The items table and the users table, and what is known of each item."""
