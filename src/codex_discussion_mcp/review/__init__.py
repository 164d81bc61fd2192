"""What a review is about, and what it found."""
