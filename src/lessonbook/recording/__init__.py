"""Takes runs and outcomes to the book, without their secrets and without loss."""
