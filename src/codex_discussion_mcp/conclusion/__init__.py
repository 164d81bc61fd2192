"""A fresh thread that judges a discussion: what was agreed, conceded and left open."""
