"""A repository's files at one moment."""

WORKING_TREE = "working tree"
INDEX = "index"
