"""From the search's words to text that people read."""
