"""What a response is predicted from."""
