"""CTC prefix beam search: frame-synchronous, over overlapping windows."""
