"""Joint CTC/attention decoding: a label-synchronous search, a segment at a time."""
