"""What a discussion means: a service over pure parts."""
