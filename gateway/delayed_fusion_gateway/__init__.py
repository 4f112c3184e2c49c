"""OpenAI's transcription API and a browser page, over the asyncio client. It keeps no state."""
