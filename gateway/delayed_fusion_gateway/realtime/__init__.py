"""The Realtime transcription WebSocket: events -> `buffer` -> the server -> `items` -> events."""
