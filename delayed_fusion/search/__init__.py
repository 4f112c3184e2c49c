"""CTC prefix beam search with delayed fusion. It asks for LLM scores, and calls no model."""
