"""Talking to OpenAI-compatible servers, and keeping what they said."""
