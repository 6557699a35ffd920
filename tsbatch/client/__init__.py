"""Talks to OpenAI-compatible servers, for the openai engine and for the judge."""
