"""How lessons enter a book, change, and are assigned to runs."""
