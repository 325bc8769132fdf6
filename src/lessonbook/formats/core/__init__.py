"""The parsing code that the readers of all formats share."""
