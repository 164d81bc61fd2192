"""The one entry for the server and the terminal: requests in, results out."""
