"""What every search shares: when the LLM is called, what it is asked, and who waits for it."""
