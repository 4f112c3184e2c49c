"""From samples to the windows that an encoder sees, and from their frames to one stream again."""
